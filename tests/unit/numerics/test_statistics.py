import numpy as np
import pytest
import torch
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from sklearn.covariance import empirical_covariance, shrunk_covariance
from sklearn.decomposition import PCA
from sklearn.metrics import log_loss
from sklearn.neighbors import NearestCentroid
from torch.nn import functional as F

from fdd_cli.numerics import statistics
from tests.support.features import AXES, make_correlated_features, make_features


def test_class_means_match_scikit_learn_and_are_zero_for_an_empty_class():
    features, labels = make_correlated_features()
    expected = np.vstack([NearestCentroid().fit(features, labels).centroids_, np.zeros(6)])
    np.testing.assert_allclose(statistics.compute_class_means(features, labels, 4), expected, atol=1e-5)


def test_soft_class_means_match_numpy():
    features, _ = make_correlated_features()
    weights = features[:, :3].softmax(1)
    expected = [np.average(features.numpy(), 0, column) for column in weights.T.numpy()]
    np.testing.assert_allclose(statistics.compute_class_means(features, weights), expected, atol=1e-5)


def test_covariance_and_shrinkage_match_scikit_learn():
    features, _ = make_correlated_features()
    covariance, expected = statistics.compute_covariance(features), empirical_covariance(features)
    np.testing.assert_allclose(covariance, expected, atol=1e-5)
    # scikit-learn's convex combination is this sum divided by 1 + shrinkage.
    np.testing.assert_allclose(
        statistics.shrink_covariance(covariance, 3) / 4, shrunk_covariance(expected, 3 / 4), atol=1e-5
    )


@pytest.mark.parametrize("max_dim", [None, 2])
def test_whitening_matches_scikit_learn_pca_up_to_sign(max_dim):
    features, _ = make_correlated_features()
    whitening = statistics.compute_whitening(features.T.cov(), max_dim)
    actual = ((features - features.mean(0)) @ whitening).flip(1).numpy()
    expected = PCA(max_dim, whiten=True, svd_solver="full").fit_transform(features)
    np.testing.assert_allclose(actual * np.sign((actual * expected).sum(0)), expected, atol=1e-3)


@pytest.mark.parametrize("true_value", [3, 20])
def test_inverse_temperature_matches_scipy_minimization(true_value):
    generator = torch.Generator().manual_seed(0)
    scores = torch.rand(2000, 4, generator=generator)
    labels = (true_value * scores).softmax(1).multinomial(1, generator=generator)[:, 0]
    expected = minimize_scalar(lambda t: log_loss(labels, softmax(t * scores.double().numpy(), 1)), bounds=(1, 100))
    assert expected.x == pytest.approx(true_value, rel=0.15)
    grid = torch.logspace(0, 2, 400)
    actual = statistics.fit_inverse_temperature(scores, grid, lambda logits: F.cross_entropy(logits, labels))
    assert actual == pytest.approx((expected.x, expected.fun), rel=0.01)


def test_centroid_similarity_is_shift_invariant_and_negative_for_permuted_classes():
    target, labels = make_features((50, 50, 50), 9 * AXES[5], seed=1)
    means = statistics.compute_class_means(*make_features((50, 50, 50)), 3)
    assert statistics.compute_centroid_similarity(means, target, labels) > 0.9
    assert statistics.compute_centroid_similarity(means, target, (labels + 1) % 3) < 0
