import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from sklearn.covariance import shrunk_covariance
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from fdd_cli.config.components import LdaConfig
from fdd_cli.numerics.lda import SharedCovarianceLDA
from tests.support.features import SPEC, make_correlated_features, make_features


@given(st.tuples(*[st.integers(0, 60)] * 3).filter(lambda counts: sum(counts) >= 30))
def test_label_shift_alone_has_a_low_shift_score(counts):
    source = SharedCovarianceLDA(*make_features((100, 100, 100)), torch.full((3,), 1 / 3), SPEC.lda)
    assert source.compute_shift_score(make_features(counts, seed=1)[0]) < SPEC.selection.slight_shift


def fit_lda(shrinkage):
    features, labels = make_correlated_features()
    class_prior = labels.bincount() / len(labels)
    return (
        SharedCovarianceLDA(features, labels, class_prior, LdaConfig(shrinkage=shrinkage)),
        features,
        labels,
        class_prior,
    )


def test_class_means_and_pooled_covariance_match_scikit_learn():
    lda, features, labels, _ = fit_lda(0.5)
    reference = LinearDiscriminantAnalysis(solver="lsqr").fit(features, labels)
    np.testing.assert_allclose(lda.means, reference.means_, atol=1e-5)
    np.testing.assert_allclose(lda.covariance, reference.covariance_, atol=1e-5)


@pytest.mark.parametrize("shrinkage", [0.1, 1.0])
def test_discriminant_matches_scikit_learn_shrinkage_lda_up_to_its_temperature(shrinkage):
    lda, features, labels, class_prior = fit_lda(shrinkage)
    # Σ + s·mean(diag Σ)·I is proportional to scikit-learn's (1 − α)·Σ + α·mean(diag Σ)·I, for α = s / (1 + s).
    reference = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=shrinkage / (1 + shrinkage)).fit(features, labels)
    actual = lda.build_discriminant(lda.means, lda.covariance, class_prior)(features) - class_prior.log()
    expected = torch.from_numpy(reference.decision_function(features)).float() - class_prior.log()
    actual, expected = (logits - logits.mean(1, keepdim=True) for logits in (actual, expected))
    scale = float(actual.norm() / expected.norm())
    np.testing.assert_allclose(actual, scale * expected, atol=2e-3)


def test_probabilities_without_shrinkage_match_scikit_learn():
    lda, features, labels, class_prior = fit_lda(1e-6)
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(features, labels).predict_proba(features)
    actual = lda.build_discriminant(lda.means, lda.covariance, class_prior)(features).softmax(1)
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_whitening_gives_mahalanobis_distances():
    lda, features, _, _ = fit_lda(0.25)
    covariance = 1.25 * shrunk_covariance(lda.covariance.double().numpy(), 0.2)
    expected = pdist(features, "mahalanobis", VI=np.linalg.inv(covariance))
    np.testing.assert_allclose(pdist(features @ lda.whitening), expected, rtol=1e-4)
