import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

from fdd_cli.theory import divergences
from fdd_cli.theory.divergences import discrepancy, estimate_shifted, estimate_unshifted
from fdd_cli.theory.generators import GENERATORS

V_S, V_T = torch.tensor([1.2, -0.3, 0.8, 2.0, 0.1]), torch.tensor([0.4, -1.0, 0.3, 0.9])
SCORES = st.lists(st.floats(-5, 5), min_size=2, max_size=20).map(lambda v: torch.tensor(v, dtype=torch.float64))
GENERATOR_NAMES = st.sampled_from(list(GENERATORS))


@pytest.mark.parametrize(
    ("loss", "expected"),
    [
        (lambda: discrepancy(V_S, V_T, "kl"), 0.411252),
        (lambda: discrepancy(V_S, V_T, "chi2"), 0.486875),
        (lambda: discrepancy(V_S, V_T, "jeffreys"), 0.363145),
        (lambda: discrepancy(V_S, V_T, "jeffreys-released", (1, 0.25)), 0.177781),
        (lambda: estimate_unshifted(V_S, V_T, "chi2"), 0.48125),
        (lambda: estimate_unshifted(V_S, V_T, "kl"), 0.238608),
        (lambda: discrepancy(1000 * V_S, 1000 * V_T, "kl"), -138.613706),
    ],
)
def test_training_losses(loss, expected):
    assert float(loss()) == pytest.approx(expected, rel=1e-5)


def test_optimal_scale_and_newton_step():
    v_s = V_S - 0.4
    assert float(divergences.find_optimal_scale(v_s, V_T, "kl")) == pytest.approx(0.499273, abs=1e-5)
    assert float(discrepancy(v_s, V_T, "kl", optimize_t=True)) == pytest.approx(0.049393, abs=1e-5)
    assert float(discrepancy(v_s, V_T, "kl")) == pytest.approx(0.011252, abs=1e-5)
    assert float(divergences.kl_newton_step(v_s, V_T, torch.tensor(1.0))) == pytest.approx(0.374839, abs=1e-5)
    assert float(divergences.find_optimal_scale(v_s, V_T, "chi2")) == pytest.approx(0.852792, abs=1e-5)
    assert float(discrepancy(v_s, V_T, "chi2", optimize_t=True)) == pytest.approx(0.089543, abs=1e-5)


@given(SCORES, SCORES, st.sampled_from(["kl", "chi2"]))
def test_optimal_scale_is_at_least_as_good_as_a_grid_search(v_s, v_t, name):
    best = max(float(estimate_shifted(t * v_s, t * v_t, name)) for t in np.linspace(*divergences.SCALE_RANGE, 30))
    assert float(discrepancy(v_s, v_t, name, optimize_t=True)) >= best - 1e-4


@given(SCORES, SCORES, GENERATOR_NAMES)
def test_form_2_is_never_below_form_1(v_s, v_t, name):
    into_domain = min(0.0, GENERATORS[name].asymptotic_slope - 0.01 - float(v_t.max()))
    v_s, v_t = v_s + into_domain, v_t + into_domain
    assert float(estimate_shifted(v_s, v_t, name)) >= float(estimate_unshifted(v_s, v_t, name)) - 1e-7


@given(SCORES, GENERATOR_NAMES)
def test_shifted_conjugate_matches_scipy_minimization(values, name):
    generator, g = GENERATORS[name], values.numpy()
    max_shift = min(generator.asymptotic_slope - 1e-9, 20) - g.max()
    reference = minimize_scalar(lambda a: generator.conjugate(g + a, np).mean() - a, bounds=(max_shift - 40, max_shift))
    assert float(divergences.shifted_conjugate(values, name)) == pytest.approx(reference.fun, abs=1e-5)


@given(st.floats(0.05, 20), GENERATOR_NAMES)
def test_derivative_conjugate_and_curvature_are_consistent(x, name):
    generator, h = GENERATORS[name], 1e-4
    slope = generator.derivative(x, math)
    assert slope == pytest.approx((generator.phi(x + h, math) - generator.phi(x - h, math)) / (2 * h), abs=1e-3)
    assert generator.conjugate(slope, math) == pytest.approx(x * slope - generator.phi(x, math), abs=1e-8)
    assert generator.curvature == pytest.approx(
        (generator.derivative(1 + h, math) - generator.derivative(1 - h, math)) / (2 * h)
    )


@given(SCORES, SCORES)
def test_released_jeffreys_with_equal_weights_is_never_above_zero(v_s, v_t):
    assert float(discrepancy(v_s, v_t, "jeffreys-released")) <= 1e-9


@pytest.mark.parametrize("name", GENERATORS)
def test_target_gradient_sums_to_minus_one_for_widely_spread_scores(name):
    v_t = (30 * V_T).requires_grad_()
    estimate_shifted(V_S, v_t, name).backward()
    assert float(v_t.grad.sum()) == pytest.approx(-1, abs=0.01)
