import numpy as np
import pytest
from scipy.stats import binomtest

from fdd_cli.theory.confidence_limits import BinomialCount, estimate_prediction_powered_rate


@pytest.mark.parametrize(("rate", "correlation_sign", "max_width_ratio"), [(0.3, 1, 0.85), (0.3, -1, 1), (0.02, 1, 1)])
def test_prediction_powered_interval_has_coverage_with_misleading_predictions(rate, correlation_sign, max_width_ratio):
    rng = np.random.default_rng(0)
    probabilities = rng.beta(2 * rate, 2 * (1 - rate), 2000)
    is_error, predictions = (
        (rng.random(2000) < probabilities).astype(float),
        probabilities if correlation_sign > 0 else 1 - probabilities,
    )
    samples = [rng.choice(2000, 100, replace=False) for _ in range(600)]
    low, high = np.array(
        [estimate_prediction_powered_rate(is_error[rows], predictions[rows], predictions)[1] for rows in samples]
    ).T
    exact = np.diff([BinomialCount(int(is_error[rows].sum()), 100).interval() for rows in samples])
    assert np.mean((low <= is_error.mean()) & (is_error.mean() <= high)) > 0.935
    assert np.mean(high - low) < max_width_ratio * exact.mean()


@pytest.mark.parametrize(("successes", "total"), [(0, 1), (0, 50), (3, 20), (28, 400), (999, 1000), (50, 50)])
@pytest.mark.parametrize("delta", [0.001, 0.05])
def test_clopper_pearson_limits_match_scipy(successes, total, delta):
    count = BinomialCount(successes, total)
    two_sided, less, greater = (
        binomtest(successes, total, alternative=side).proportion_ci(1 - delta)
        for side in ("two-sided", "less", "greater")
    )
    assert count.interval(delta) == pytest.approx(tuple(two_sided), abs=1e-9)
    assert (count.lower_limit(delta), count.upper_limit(delta)) == pytest.approx((greater.low, less.high), abs=1e-9)
