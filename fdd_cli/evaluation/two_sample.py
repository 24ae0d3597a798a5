"""Compare two sets of unlabelled features: variational f-divergence estimates and the energy distance test."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fdd_cli.numerics.linear_models import fit_logistic
from fdd_cli.numerics.statistics import compute_covariance, compute_whitening, shrink_covariance
from fdd_cli.theory.confidence_limits import BinomialCount
from fdd_cli.theory.generators import GENERATORS

MIN_IMAGE_COUNT = 15
#: A normalized energy distance below this is a mild shift.
MILD_SHIFT_DISTANCE = 0.01
_FOLD_COUNT = 3
_MAX_COMPONENTS = 16
_PENALTIES = (1.0, 100.0)
_SCALES = np.geomspace(0.1, 10, 21)
_PERMUTATION_COUNT = 999
_MAX_TEST_SAMPLES = 1000
_SEPARABLE_ACCURACY = 0.97
_SMALL_SAMPLE_SIZE = 100
_ArrayPair = tuple[np.ndarray, np.ndarray]


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float]
    #: Whether the samples are nearly separable, so that the true divergence may be arbitrarily higher.
    saturated: bool


@dataclass(frozen=True)
class _Fold:
    """One critic's log-odds of domain A, as (A, B) pairs, on the split that tunes t and α and on the test split."""

    tune: _ArrayPair
    test: _ArrayPair

    def swap_domains(self) -> "_Fold":
        return _Fold((-self.tune[1], -self.tune[0]), (-self.test[1], -self.test[0]))


def _fit_critics(a: Tensor, b: Tensor) -> Iterator[Callable[[Tensor], Tensor]]:
    """Yield logistic domain classifiers fitted on `a` (N_a, D) and `b` (N_b, D), which map (N, D) to log-odds (N,).

    The linear ones detect a shift of the mean. The last uses squared principal components to also detect a change of
    variance.
    """
    pooled, is_a = torch.cat([a, b]), torch.cat([torch.ones(len(a)), torch.zeros(len(b))]).long()
    mean = pooled.mean(0)
    scale = (pooled - mean).square().mean().sqrt().clamp(min=1e-12)
    covariance = shrink_covariance(compute_covariance(pooled), 1e-6)
    whiten = compute_whitening(covariance, min(_MAX_COMPONENTS, len(pooled) // 4))

    def linear(features: Tensor) -> Tensor:
        return (features - mean) / scale

    def quadratic(features: Tensor) -> Tensor:
        components = (features - mean) @ whiten
        return torch.cat([components, components.square() - 1], 1)

    for transform, penalty in [*((linear, penalty) for penalty in _PENALTIES), (quadratic, _PENALTIES[0])]:
        model = fit_logistic(transform(pooled), is_a, 2, penalty, balanced=True)
        yield lambda features, transform=transform, model=model: model(transform(features)).diff()[:, 0]  # type: ignore[misc]


class Comparison:
    """Cross-fitted domain classifiers for the features `a` (N_a, D) and `b` (N_b, D).

    In each of three rotations, critics are fitted on one third of the samples, tuned on another and evaluated on the
    last.
    """

    def __init__(self, a: Tensor, b: Tensor, seed: int = 0) -> None:
        self.a, self.b = a, b
        rng = np.random.default_rng(seed)
        self._shuffled_indices = [torch.from_numpy(rng.permutation(len(domain))) for domain in (a, b)]
        splits = [order.tensor_split(_FOLD_COUNT) for order in self._shuffled_indices]
        self._rotations: list[list[_Fold]] = []
        #: The out-of-fold log-odds of domain A for the samples of A and of B.
        self.log_odds = np.zeros(len(a)), np.zeros(len(b))
        for rotation in range(_FOLD_COUNT):
            fit, tune, test = ([domain[(rotation + role) % _FOLD_COUNT] for domain in splits] for role in range(3))
            folds = [
                _Fold(*((critic(a[i]).double().numpy(), critic(b[j]).double().numpy()) for i, j in (tune, test)))
                for critic in _fit_critics(a[fit[0]], b[fit[1]])
            ]
            self._rotations.append(folds)
            for domain in (0, 1):
                self.log_odds[domain][test[domain].numpy()] = folds[1].test[domain]

    def estimate_divergence(
        self, name: str, gammas: tuple[float, float] = (0.5, 0.5), reverse: bool = False
    ) -> Estimate:
        """Estimate a lower bound on D(A‖B), or on D(B‖A) if `reverse`, with the variational form (2)."""
        directions = [(1.0, reverse)] if name != "jeffreys" else [(gammas[0], reverse), (gammas[1], not reverse)]
        contributions, margin = [np.zeros(len(self.a)), np.zeros(len(self.b))], 0.0
        for weight, swap in directions:
            rotations = [[fold.swap_domains() if swap else fold for fold in folds] for folds in self._rotations]
            a_terms, b_terms, ranges = zip(
                *(_tune_and_evaluate(name.replace("jeffreys", "kl"), folds) for folds in rotations), strict=True
            )
            contributions[swap] += weight * np.concatenate(a_terms)
            contributions[not swap] -= weight * np.concatenate(b_terms)
            # The sample may lack a rare point with the largest φ*, which the sample variance does not reflect.
            margin += weight * float(np.mean(ranges)) / len(contributions[not swap])
        value = float(sum(values.mean() for values in contributions))
        margin += 1.96 * math.sqrt(sum(values.var(ddof=1) / len(values) for values in contributions))
        return Estimate(max(value, 0), (max(value - margin, 0), max(value + margin, 0)), self._may_be_disjoint())

    def _may_be_disjoint(self) -> bool:
        """Return whether the upper confidence limit on domain classification accuracy reaches `_SEPARABLE_ACCURACY`."""
        domain_accuracy = (np.mean(self.log_odds[0] > 0) + np.mean(self.log_odds[1] < 0)) / 2
        count = min(len(self.a), len(self.b))
        if count < _SMALL_SAMPLE_SIZE:
            # The critics train on a third of a small sample, whereas leave-one-out 1-NN uses all of it.
            pooled = self._subsample(count)
            nearest = torch.cdist(pooled, pooled).fill_diagonal_(math.inf).argmin(1).numpy()
            domain_accuracy = max(domain_accuracy, np.mean((nearest < count) == (np.arange(2 * count) < count)))
        return bool(BinomialCount(round(2 * count * domain_accuracy), 2 * count).interval()[1] >= _SEPARABLE_ACCURACY)

    def _subsample(self, max_count: int) -> Tensor:
        """Return up to `max_count` random rows of A, followed by up to `max_count` random rows of B."""
        return torch.cat([self.a[self._shuffled_indices[0][:max_count]], self.b[self._shuffled_indices[1][:max_count]]])

    def test_energy_distance(self) -> tuple[float, float]:
        return energy_distance(self.a[self._shuffled_indices[0]], self.b[self._shuffled_indices[1]])


def energy_distance(a: Tensor, b: Tensor) -> tuple[float, float]:
    """Return the energy distance between `a` (N_a, D) and `b` (N_b, D), and its permutation p-value.

    The distance is divided by the sum of the two mean within-sample distances. Only the first `_MAX_TEST_SAMPLES` rows
    of each are used, so the rows must be in random order.
    """
    pooled = torch.cat([a[:_MAX_TEST_SAMPLES], b[:_MAX_TEST_SAMPLES]])
    distances = torch.cdist(pooled - pooled.mean(0), pooled - pooled.mean(0)).fill_diagonal_(0)
    n, m = min(len(a), _MAX_TEST_SAMPLES), min(len(b), _MAX_TEST_SAMPLES)
    is_a = np.arange(n + m) < n
    permutations = np.random.default_rng(0).permuted(np.tile(is_a, (_PERMUTATION_COUNT, 1)), axis=1)
    in_a = torch.from_numpy(np.vstack([is_a, permutations])).float()
    to_a, totals = (in_a @ distances).double(), distances.sum(1).double()
    within_a, between = (to_a * in_a).sum(1), (to_a * (1 - in_a)).sum(1)
    within = within_a / (n * (n - 1)) + (totals.sum() - within_a - 2 * between) / (m * (m - 1))
    energy = 2 * between / (n * m) - within
    return max(0.0, float(energy[0] / within[0].clamp(min=1e-12))), float((energy >= energy[0]).double().mean())


def _tune_and_evaluate(name: str, folds: list[_Fold]) -> tuple[np.ndarray, np.ndarray, float]:
    """Select a critic, t and α on the tuning split, and evaluate them on the test split.

    Return g on the samples of A, φ*(g) on the samples of B, and the range of φ*(g) over both.
    """
    generator = GENERATORS[name]
    # n samples cannot estimate a density ratio much above n, and one such outlier would dominate the mean.
    clip = math.log(max(min(map(len, folds[0].tune)) / 2, 2))

    def compute_terms(scores: _ArrayPair, t: np.ndarray, alpha: np.ndarray) -> _ArrayPair:
        # Applying φ′ to the density ratio keeps every score in the domain of the conjugate.
        on_a, on_b = (generator.derivative(np.exp(np.clip(t * v + alpha, -clip, clip)), np) for v in scores)
        return on_a, generator.conjugate(on_b, np)

    t, alpha = (grid.reshape(-1, 1) for grid in np.meshgrid(_SCALES, np.linspace(-2, 2, 17)))
    # t = 0 gives exactly 0, and a critic is selected only if it exceeds that by one standard error.
    best, choice = 0.0, (folds[0], np.zeros(1), np.zeros(1))
    for fold in folds:
        a_terms, b_terms = compute_terms(fold.tune, t, alpha)
        error = np.sqrt(a_terms.var(1) / a_terms.shape[1] + b_terms.var(1) / b_terms.shape[1])
        values = a_terms.mean(1) - b_terms.mean(1) - error
        if values.max() > best:
            best, choice = values.max(), (fold, t[values.argmax()], alpha[values.argmax()])
    fold, best_t, best_alpha = choice
    _, pooled_terms = compute_terms((fold.test[0], np.concatenate(fold.test)), best_t, best_alpha)
    return *compute_terms(fold.test, best_t, best_alpha), float(np.ptp(pooled_terms))
