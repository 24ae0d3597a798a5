import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from fdd_cli.numerics.linear_models import fit_logistic
from tests.support.features import make_correlated_features


@pytest.mark.parametrize("penalty", [1, 100])
@pytest.mark.parametrize("balanced", [False, True])
def test_logistic_regression_matches_scikit_learn(penalty, balanced):
    features, labels = make_correlated_features()
    reference = LogisticRegression(
        alpha=penalty, class_weight="balanced" if balanced else None, tol=1e-8, max_iter=1000
    )
    expected = reference.fit(features.double(), labels).predict_proba(features.double())
    actual = fit_logistic(features, labels, 3, penalty, balanced)(features).softmax(1)
    np.testing.assert_allclose(actual, expected, atol=2e-3)
