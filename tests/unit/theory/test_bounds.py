import itertools
import math
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fdd_cli.theory import bound_terms
from fdd_cli.theory.bounds import Disagreement, compute_bounds, compute_gap_bound
from fdd_cli.theory.confidence_limits import BinomialCount
from fdd_cli.theory.discrepancies import f_dd
from fdd_cli.theory.generators import GENERATORS

approx = partial(pytest.approx, abs=2e-6)


def test_bound_terms_and_constants():
    assert [bound_terms.term_3_quadratic(name, 0.08) for name in ("kl", "chi2")] == approx([0.2, 0.141421])
    assert [bound_terms.term_4(name, 0.08) for name in ("kl", "chi2")] == approx([0.4, 0.282843])
    assert [bound_terms.min_c2("kl", c1) for c1 in (0.1, 0.5, 1)] == approx([0.051709, 0.297443, 0.718282])
    assert [bound_terms.min_c2("chi2", c1) for c1 in (0.1, 0.5, 1)] == approx([0.025, 0.125, 0.25])
    assert bound_terms.cumulant("kl", 2, 0.3) == approx(math.log(0.7 + 0.3 * math.e**2) - 0.6)
    assert bound_terms.localized_term("chi2", 0.09, 0.16) == approx((0.12, 1.5))


def test_gap_bound_combines_clopper_pearson_limits():
    errors, p, q = BinomialCount(28, 400), BinomialCount(12, 400), BinomialCount(66, 300)
    assert [errors.upper_limit(0.05 / 3), p.lower_limit(0.05 / 3), q.upper_limit(0.05 / 3)] == approx(
        [0.102236, 0.014688, 0.275611]
    )
    assert compute_gap_bound(errors, [Disagreement(p, q, errors)], 0.05).total == approx(0.363159)
    assert [BinomialCount(0, n).upper_limit(0.05) for n in (100, 1000, 10000)] == approx([0.029513, 0.002991, 0.0003])


@given(st.floats(0.001, 0.999), st.floats(0.001, 0.999), st.sampled_from(list(GENERATORS)))
def test_no_term_is_below_the_gap(p, q, name):
    d = f_dd(name, p, q)
    assert min(bound_terms.term_3(name, d, [(p, p)]), bound_terms.term_4(name, d)) >= q - p - 1e-5


@given(st.integers(0, 10**6), st.sampled_from(list(GENERATORS)))
def test_every_bound_holds_on_a_finite_hypothesis_class(seed, name):
    rng = np.random.default_rng(seed)
    source = rng.integers(1, 30, 6)
    target = source + rng.integers(0, rng.choice([2, 10, 80]), 6)
    labels = rng.integers(3, size=6)
    hypotheses = [np.where(rng.random(6) < 0.25, rng.integers(3, size=6), labels) for _ in range(5)]
    h = hypotheses[0]

    def count_disagreements(domain, a, b):
        # Large counts make the confidence limits negligible. Wide limits could hide an incorrect term.
        return BinomialCount(int(domain @ (a != b)) * 10**7, int(domain.sum()) * 10**7)

    def compare(a, b):
        return Disagreement(
            count_disagreements(source, a, b), count_disagreements(target, a, b), count_disagreements(source, b, labels)
        )

    critics = [compare(h, other) for other in hypotheses]
    pairs = [compare(*pair) for pair in itertools.combinations(hypotheses, 2)]
    risks = [
        (count_disagreements(source, other, labels).rate, count_disagreements(target, other, labels).rate)
        for other in hypotheses
    ]
    for key, components in compute_bounds(name, count_disagreements(source, h, labels), critics, pairs, 0.05).items():
        lambda_star = min(s + t for s, t in risks if s <= components.details.get("r", 1))
        for value in (components.source_error + components.divergence_term, components.total):
            assert value + lambda_star >= risks[0][1] - 1e-5, key
