import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from fdd_cli.uncertainty.calibration import LOCAL_NOVELTY_THRESHOLD, WEIGHTS, CalibrationSet, fit_logistic_weights


def test_label_free_novelty_stays_below_the_local_threshold():
    constant, source_similarity, *others = WEIGHTS[False][0]
    assert not any(others)
    assert torch.tensor(constant + source_similarity * np.log(0.02)).sigmoid() < LOCAL_NOVELTY_THRESHOLD


def test_calibrator_weights_match_scikit_learn_logistic_regression():
    generator = torch.Generator().manual_seed(0)
    signals = torch.randn(300, 4, generator=generator)
    outcomes = (torch.randn(2, 4, generator=generator) @ signals.T).sigmoid().bernoulli(generator=generator).bool()
    prior_std = 0.5
    actual = fit_logistic_weights(
        CalibrationSet(signals, outcomes[1], outcomes[0]), torch.zeros(2, 4), torch.full((2, 4), prior_std)
    )
    reference = LogisticRegression(alpha=prior_std**-2, fit_intercept=False, tol=1e-8)
    np.testing.assert_allclose(actual, [reference.fit(signals.double(), row).coef_[0] for row in outcomes], atol=1e-3)
