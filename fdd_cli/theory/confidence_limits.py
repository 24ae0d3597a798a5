"""Confidence limits on a binomial proportion: exact (Clopper-Pearson) and prediction-powered."""

from typing import NamedTuple

import numpy as np


def _compute_upper_limit(successes: float, total: float, delta: float) -> float:
    """Return the one-sided Clopper-Pearson upper limit at level 1 − `delta`. The counts may be fractional."""
    from scipy.special import betaincinv  # Imported lazily: it is slow, and `predict` does not need it.

    return 1.0 if successes >= total else float(betaincinv(successes + 1, total - successes, 1 - delta))


class BinomialCount(NamedTuple):
    """The number of successes in `total` Bernoulli trials."""

    successes: int
    total: int

    @property
    def rate(self) -> float:
        return self.successes / self.total if self.total else 0.0

    def upper_limit(self, delta: float) -> float:
        """Return the Clopper-Pearson upper limit, which the true rate exceeds with probability at most `delta`."""
        return _compute_upper_limit(self.successes, self.total, delta)

    def lower_limit(self, delta: float) -> float:
        return 1 - BinomialCount(self.total - self.successes, self.total).upper_limit(delta)

    def interval(self, delta: float = 0.05) -> tuple[float, float]:
        """Return the two-sided Clopper-Pearson interval at level 1 − `delta`."""
        return self.lower_limit(delta / 2), self.upper_limit(delta / 2)


def widen_interval(interval: tuple[float, float], unmeasured_fraction: float) -> tuple[float, float]:
    """Return the interval of a rate whose `unmeasured_fraction` of outcomes may all be 0, or all be 1."""
    low, high = (limit * (1 - unmeasured_fraction) for limit in interval)
    return low, high + unmeasured_fraction


def estimate_prediction_powered_rate(
    outcomes: np.ndarray, predictions: np.ndarray, all_predictions: np.ndarray, delta: float = 0.05
) -> tuple[float, tuple[float, float]]:
    """Return the prediction-powered estimate of a population's rate, and its interval at level 1 − `delta`.

    `outcomes` (n,) and `predictions` (n,) are the binary outcomes and predicted probabilities of a random sample, and
    `all_predictions` (N,) covers the whole population. Regression on the predictions reduces the sampling error.
    The interval is Clopper-Pearson at the effective sample size (Korn and Graubard 1998).
    """
    size, successes, variance = len(outcomes), float(outcomes.sum()), float(predictions.var())
    population_size, unsampled_count = len(all_predictions), len(all_predictions) - size
    if not unsampled_count:
        return successes / size, (successes / size, successes / size)
    covariance = np.mean((predictions - predictions.mean()) * outcomes)
    slope = np.clip(covariance / variance, 0, 2) if variance > 1e-9 and size > 2 else 0
    # Adding 1 to both sums of squares keeps a chance fit to a few errors from inflating the effective sample size.
    residual_sum = np.var(outcomes - slope * predictions) * size**2 / max(size - 2, 1) + 1
    effective_size = size / min(1.0, residual_sum / (np.var(outcomes) * size + 1)) * population_size / unsampled_count
    feasible_range = successes / population_size, (successes + unsampled_count) / population_size
    rate = float(np.clip(successes / size + slope * (all_predictions.mean() - predictions.mean()), *feasible_range))
    low, high = (_compute_upper_limit(p * effective_size, effective_size, delta / 2) for p in (1 - rate, rate))
    low, high = np.clip((1 - low, high), *feasible_range)
    return rate, (float(low), float(high))
