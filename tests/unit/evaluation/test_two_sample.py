import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist, pdist
from scipy.stats import permutation_test

from fdd_cli.evaluation.two_sample import Comparison, energy_distance


def compare_gaussians(count, shift=0.0, scale=1.0, seed=0):
    a, b = torch.randn(2, count, 4, generator=torch.Generator().manual_seed(seed))
    a[:, 0] = scale * a[:, 0] + shift
    return Comparison(a, b)


def test_estimates_are_tight_lower_bounds_for_gaussians():
    shifted = compare_gaussians(3000, shift=1)
    true_values = {"kl": 0.5, "reverse-kl": 0.5, "jeffreys": 0.5, "chi2": np.e - 1, "hellinger": 2 - 2 * np.exp(-1 / 8)}
    for name, expected in true_values.items():
        estimate = shifted.estimate_divergence(name)
        assert estimate.value > 0.7 * expected, name
        assert estimate.interval[0] < expected, name
    narrowed = compare_gaussians(3000, scale=0.5)
    assert narrowed.estimate_divergence("kl").value == pytest.approx(np.log(2) - 3 / 8, abs=0.05)
    assert narrowed.estimate_divergence("kl", reverse=True).value > narrowed.estimate_divergence("kl").value


def test_false_positive_rate_is_low_for_equal_distributions():
    comparisons = [compare_gaussians(60, seed=seed) for seed in range(40)]
    assert sum(comparison.test_energy_distance()[1] <= 0.05 for comparison in comparisons) <= 5
    assert sum(comparison.estimate_divergence("kl").interval[0] > 0 for comparison in comparisons) <= 2


def test_distance_increases_after_the_divergence_saturates():
    near, far = compare_gaussians(100, shift=10), compare_gaussians(100, shift=20)
    assert near.estimate_divergence("kl").saturated
    assert near.estimate_divergence("kl").value < np.log(100)
    assert far.test_energy_distance()[0] > 1.5 * near.test_energy_distance()[0]


def test_energy_distance_and_its_p_value_match_scipy():
    a, b = torch.randn(2, 40, 3, generator=torch.Generator().manual_seed(0))
    a = a[:30] + 0.25
    pooled = torch.cat([a, b]).numpy()

    def compute_terms(first, second):
        within = pdist(pooled[first]).mean() + pdist(pooled[second]).mean()
        return 2 * cdist(pooled[first], pooled[second]).mean() - within, within

    indices = np.arange(30), np.arange(30, 70)
    energy, within = compute_terms(*indices)
    reference = permutation_test(
        indices, lambda *split: compute_terms(*split)[0], n_resamples=2000, alternative="greater", rng=0
    )
    distance, p_value = energy_distance(a, b)
    assert distance == pytest.approx(energy / within, rel=1e-3)
    assert 0.01 < reference.pvalue < 0.5
    assert p_value == pytest.approx(reference.pvalue, abs=0.03)
