"""Compare two domains: an f-divergence estimate with its interpretation, and discrepancies under the 0-1 loss."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fdd_cli.data.classes import Classes
from fdd_cli.data.dataset import Dataset, Sample
from fdd_cli.data.near_duplicates import get_unique_mask
from fdd_cli.evaluation.two_sample import MILD_SHIFT_DISTANCE, MIN_IMAGE_COUNT, Comparison, Estimate
from fdd_cli.numerics.critics import CriticSamples, count_flexible_disagreements, count_true
from fdd_cli.numerics.linear_models import fit_logistic
from fdd_cli.schemas.theory import Discrepancy, PairDivergence
from fdd_cli.theory import discrepancies
from fdd_cli.theory.bounds import Disagreement, get_point_interval, get_rashomon_set, make_limits
from fdd_cli.theory.generators import FINITE_CONJUGATES, GENERATORS
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.progress import log_info

_TYPICAL_IMAGE_COUNT = 5
_RADIUS_MARGIN = 0.05


@dataclass(frozen=True)
class DomainFeatures:
    """The samples of one domain, with their features (N, D)."""

    domain: Dataset
    samples: list[Sample]
    features: Tensor
    #: The run's predicted classes (N,), or None without a run.
    predicted: Tensor | None

    @classmethod
    def deduplicate(
        cls, domain: Dataset, samples: list[Sample], features: Tensor, predicted: Tensor | None = None
    ) -> "DomainFeatures":
        """Return the samples without near-duplicates. Raise InputError if too few remain."""
        # Near-duplicates would leak between the folds of the critics.
        rows = np.flatnonzero(get_unique_mask(features.numpy())).tolist()
        require_min_image_count(domain, len(rows))
        return cls(domain, [samples[i] for i in rows], features[rows], None if predicted is None else predicted[rows])


def require_min_image_count(domain: Dataset, image_count: int) -> None:
    if image_count < MIN_IMAGE_COUNT:
        raise InputError(
            f"{domain.reference} has {image_count} distinct images, and at least {MIN_IMAGE_COUNT} are needed."
        )


def exceeds_limit(pair: PairDivergence, limit: float, div: str) -> bool:
    """Return whether the divergence of `pair` may exceed `limit`.

    A saturated estimate reflects only the sample size, so it counts as the divergence of disjoint domains.
    """
    max_divergence = GENERATORS[div].at_zero + GENERATORS[div].asymptotic_slope if div in GENERATORS else math.inf
    return (max(max_divergence, pair.estimate) if pair.saturated else pair.estimate) > limit


def compare_domains(
    a: DomainFeatures, b: DomainFeatures, div: str, gammas: tuple[float, float], seed: int
) -> PairDivergence:
    """Return the divergence `div` and the energy distance of `a` and `b`, with the images most typical of each."""
    comparison = Comparison(a.features, b.features, seed)
    estimate = comparison.estimate_divergence(div, gammas)
    distance, p_value = comparison.test_energy_distance()
    order_a, order_b = np.argsort(-comparison.log_odds[0]), np.argsort(comparison.log_odds[1])
    return PairDivergence(
        a=a.domain.reference,
        b=b.domain.reference,
        counts=(len(a.samples), len(b.samples)),
        estimate=estimate.value,
        interval=estimate.interval,
        reverse_estimate=comparison.estimate_divergence(div, gammas, reverse=True).value,
        saturated=estimate.saturated,
        p_value=p_value,
        distance=distance,
        reading=_describe_shift(estimate, distance, p_value),
        typical=(
            [a.samples[i].path for i in order_a[:_TYPICAL_IMAGE_COUNT]],
            [b.samples[i].path for i in order_b[:_TYPICAL_IMAGE_COUNT]],
        ),
    )


def _describe_shift(estimate: Estimate, distance: float, p_value: float) -> str:
    if p_value > 0.05:
        if estimate.interval[0] > 0:
            return "The shift is subtle: a critic detects it, though the distance is within chance."
        return "No shift was detected: the two differ no more than random halves of one domain do."
    level = "mild" if distance < MILD_SHIFT_DISTANCE else "moderate" if distance < 0.03 else "strong"
    if estimate.saturated:
        return f"The shift is {level} by distance; nearly every image can be told apart, so the estimate has saturated."
    return f"The shift is {level} by distance, and the two domains overlap."


def estimate_discrepancies(
    domains: list[DomainFeatures],
    run_classes: Classes | None,
    is_trained_on: np.ndarray | None,
    div: str,
    radius: float | None,
) -> tuple[dict[str, Discrepancy] | None, float | None]:
    """Return the discrepancies of B from A under the 0-1 loss and the localization radius, or (None, None).

    With a run, `run_classes` are its classes and `is_trained_on` (N_a,) marks its training samples in A. Without a run,
    the classifier h is fitted on half of A.
    """
    a, b = domains[:2]
    classes = run_classes or _infer_classes(a.domain)
    labels = torch.from_numpy(classes.match(a.domain, a.samples).indices) if classes else torch.empty(0)
    labelled = labels >= 0
    has_labels = labelled.sum() >= MIN_IMAGE_COUNT
    if len(domains) > 2 or not classes or not (run_classes or has_labels):
        if radius is not None:
            raise InputError("--radius needs a classifier: give two domains, and --run or a labelled first domain.")
        return None, None
    if a.predicted is None or b.predicted is None:
        features, labels = a.features[labelled], labels[labelled]
        head = fit_logistic(features[::2], labels[::2], len(classes.names), penalty=10)
        source, target = (
            CriticSamples(features, head(features).argmax(1), labels),
            CriticSamples(b.features, head(b.features).argmax(1)),
        )
    else:
        source = (
            CriticSamples(a.features[labelled], a.predicted[labelled], labels[labelled])
            if has_labels
            else CriticSamples(a.features, a.predicted)
        )
        target = CriticSamples(b.features, b.predicted)
    is_test = torch.arange(len(source)) % 2 == 1
    if is_trained_on is not None:
        # h's error on its training samples is biased, so those samples are used only to fit the critics.
        is_held_out = ~torch.from_numpy(is_trained_on[labelled.numpy()] if has_labels else is_trained_on)
        if not is_held_out.all():
            is_test = is_held_out & (is_held_out.cumsum(0) <= len(source) // 2)
            if is_test.sum() < MIN_IMAGE_COUNT:
                log_info(f"No discrepancies: they need {MIN_IMAGE_COUNT} images of A that the run did not train on.")
                return None, None
    test_sets = source[is_test], target[1::2]
    critics, pair = count_flexible_disagreements((source[~is_test], target[::2]), test_sets, len(classes.names))
    if radius is None:
        radius = min(1.0, count_true(test_sets[0].predicted != test_sets[0].reference_labels).rate + _RADIUS_MARGIN)
    name = div.replace("jeffreys", "kl")
    if name != div:
        log_info("The discrepancies under the 0-1 loss use kl.")
    measures = {
        "f-dd": _estimate_supremum(partial(discrepancies.f_dd, name), critics),
        "localized-f-dd": _estimate_supremum(partial(discrepancies.localized_f_dd, name), critics, radius),
        "h-delta-h": _estimate_supremum(discrepancies.h_delta_h, [*critics, pair]),
        "acuna": _estimate_supremum(partial(discrepancies.acuna, name), critics)
        if name in FINITE_CONJUGATES
        else Discrepancy(value=None, interval=(None, None), reason=f"It is not defined for {name}."),
    }
    return measures, radius


def _infer_classes(domain: Dataset) -> Classes | None:
    try:
        return Classes.from_datasets([domain])
    except InputError:
        return None


def _estimate_supremum(measure: discrepancies.Measure, critics: list[Disagreement], radius: float = 1) -> Discrepancy:
    """Return the supremum of `measure` over the critics within `radius`, with its 95% confidence interval."""
    limits = make_limits(0.05 / (6 * len(critics)))
    certain_members = [critic for critic in critics if limits(critic.errors)[1] <= radius]
    values = (
        discrepancies.supremum(
            measure,
            [critic.get_box(get_point_interval) for critic in get_rashomon_set(critics, radius, get_point_interval)],
        ),
        discrepancies.supremum_lower_limit(measure, [critic.get_box(limits) for critic in certain_members]),
        discrepancies.supremum(
            measure, [critic.get_box(limits) for critic in get_rashomon_set(critics, radius, limits)]
        ),
    )
    value, low, high = (number if math.isfinite(number) else None for number in values)
    reason = "Infinite: a critic always or never disagreed with h on one domain, and not on the other."
    return Discrepancy(value=value, interval=(low, high), reason=reason if high is None else None)
