"""Bounds on the target error, from counts on samples that were used to fit neither the classifier h nor the critics."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

from fdd_cli.theory import bound_terms, discrepancies
from fdd_cli.theory.confidence_limits import BinomialCount
from fdd_cli.theory.discrepancies import Box, Interval, supremum
from fdd_cli.theory.generators import FINITE_CONJUGATES

#: The radii of the localized bound, as margins above the upper confidence limit on h's source error.
RADIUS_MARGINS = (0.0, 0.05, 0.1, 0.2)
Limits = Callable[[BinomialCount], Interval]


@dataclass(frozen=True)
class Disagreement:
    """The disagreement counts of two classifiers, usually h and a critic, on each domain."""

    source: BinomialCount
    target: BinomialCount
    #: The source errors of the second classifier.
    errors: BinomialCount

    def get_box(self, limits: Limits) -> Box:
        return limits(self.source), limits(self.target)


@dataclass(frozen=True)
class BoundComponents:
    """The components of one bound."""

    source_error: float
    #: Evaluated at the observed rates. Infinite for kl and chi2 if a critic disagreed only on the target.
    divergence_term: float
    #: Source error plus divergence term, at the worst-case rates within the confidence limits.
    total: float
    details: dict[str, float] = field(default_factory=dict)


def get_point_interval(count: BinomialCount) -> Interval:
    """Return the observed rate as an interval of zero width."""
    return count.rate, count.rate


def make_limits(limit_delta: float) -> Limits:
    """Return a function that gives a count's lower and upper limits, each failing with probability `limit_delta`."""
    return lambda count: (count.lower_limit(limit_delta), count.upper_limit(limit_delta))


def _evaluate_bound(
    errors: BinomialCount, term: Callable[[Limits], float], delta: float, limit_count: int
) -> BoundComponents:
    """Evaluate a bound, with a union bound over the source error's limit and the `limit_count` limits of `term`."""
    limit_delta = delta / (1 + limit_count)
    total = errors.upper_limit(limit_delta) + term(make_limits(limit_delta))
    return BoundComponents(errors.rate, term(get_point_interval), total)


def _maximize_over_critics(measure: discrepancies.Measure, critics: Sequence[Disagreement], limits: Limits) -> float:
    return supremum(measure, [critic.get_box(limits) for critic in critics])


def compute_gap_bound(errors: BinomialCount, critics: Sequence[Disagreement], delta: float) -> BoundComponents:
    """Return the bound whose divergence term is the supremum of q − p over `critics`.

    It uses an upper limit on h's source error and, for each critic, a lower limit on p and an upper limit on q.
    """
    return _evaluate_bound(errors, partial(_maximize_over_critics, discrepancies.gap, critics), delta, 2 * len(critics))


def get_rashomon_set(critics: Sequence[Disagreement], radius: float, limits: Limits) -> list[Disagreement]:
    """Return the Rashomon set: the critics whose source error may be at most `radius`.

    Including an uncertain critic is conservative.
    """
    return [critic for critic in critics if limits(critic.errors)[0] <= radius]


def compute_localized_bound(
    name: str, errors: BinomialCount, critics: Sequence[Disagreement], margin: float, delta: float
) -> BoundComponents:
    """Return the localized f-DD bound, at a radius `margin` above the upper limit on h's source error."""
    limit_delta = delta / (1 + 5 * len(critics))
    radius = min(1.0, errors.upper_limit(limit_delta) + margin)

    def term(limits: Limits) -> tuple[float, dict[str, float]]:
        members = get_rashomon_set(critics, radius, limits)
        discrepancy = _maximize_over_critics(partial(discrepancies.localized_f_dd, name), members, limits)
        max_p = min(_maximize_over_critics(lambda p, q: p, members, limits), radius + limits(errors)[1])
        value, c1 = bound_terms.localized_term(name, discrepancy, max_p)
        constants = {"C1": c1, "C2": bound_terms.min_c2(name, c1), "D": discrepancy} if math.isfinite(value) else {}
        return value, {"r": radius, "R_r": max_p, "critics": len(members), **constants}

    worst_case_term, details = term(make_limits(limit_delta))
    total = errors.upper_limit(limit_delta) + worst_case_term
    return BoundComponents(errors.rate, term(get_point_interval)[0], total, details)


def compute_bounds(
    name: str, errors: BinomialCount, critics: Sequence[Disagreement], pairs: Sequence[Disagreement], delta: float
) -> dict[str, BoundComponents]:
    """Return every bound for the generator `name`. Each holds individually with probability 1 − `delta`.

    `pairs` are the disagreements of jointly fitted pairs of classifiers, for the HΔH bound.
    """

    def f_dd_supremum(limits: Limits) -> float:
        return _maximize_over_critics(partial(discrepancies.f_dd, name), critics, limits)

    def bound_3_term(limits: Limits) -> float:
        return bound_terms.term_3(name, f_dd_supremum(limits), [limits(critic.source) for critic in critics])

    bounds = {"gap": compute_gap_bound(errors, critics, delta)}
    all_pairs = [*critics, *pairs]
    h_delta_h_term = partial(_maximize_over_critics, discrepancies.h_delta_h, all_pairs)
    bounds["ben-david"] = _evaluate_bound(errors, h_delta_h_term, delta, 4 * len(all_pairs))
    two_sided = {"f-dd-3": bound_3_term, "f-dd-4": lambda limits: bound_terms.term_4(name, f_dd_supremum(limits))}
    if name in FINITE_CONJUGATES:
        two_sided["f-dd-3-quadratic"] = lambda limits: bound_terms.term_3_quadratic(name, f_dd_supremum(limits))
        two_sided["acuna"] = partial(_maximize_over_critics, partial(discrepancies.acuna, name), critics)
    bounds |= {key: _evaluate_bound(errors, term, delta, 4 * len(critics)) for key, term in sorted(two_sided.items())}
    for margin in RADIUS_MARGINS if name in FINITE_CONJUGATES else ():
        bounds[f"localized+{margin:g}"] = compute_localized_bound(name, errors, critics, margin, delta)
    # Held-out counts replace the theorem's complexity term, which reduces it to `localized+0` for kl.
    kl_localized = bounds["localized+0"] if name == "kl" else compute_localized_bound("kl", errors, critics, 0, delta)
    bounds["localized-kl-fast-rate"] = kl_localized
    return bounds
