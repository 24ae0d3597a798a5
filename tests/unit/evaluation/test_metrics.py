import numpy as np
import pytest
from scipy.stats import hmean
from sklearn.metrics import accuracy_score, confusion_matrix, recall_score

from fdd_cli.data.classes import UNKNOWN, UNLABELLED, Labels
from fdd_cli.evaluation.metrics import compute_accuracy, compute_metrics


def test_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    # Class 3 is predicted but has no samples.
    labels = rng.choice([0, 1, 2, UNKNOWN, UNLABELLED], 500, p=[0.5, 0.2, 0.1, 0.1, 0.1])
    is_labelled, is_known = labels != UNLABELLED, np.isin(labels, [0, 1, 2])
    predictions = np.where(is_labelled & (rng.random(500) < 0.6), labels, rng.choice([0, 1, 2, 3, UNKNOWN], 500))
    metrics = compute_metrics(predictions, Labels(labels, {}), list("abcd"))
    known = labels[is_known], predictions[is_known]
    *recalls, unknown_recall = recall_score(labels, predictions, labels=[0, 1, 2, UNKNOWN], average=None)
    assert metrics.accuracy == compute_accuracy(predictions, labels) == pytest.approx(accuracy_score(*known))
    assert metrics.overall_accuracy == pytest.approx(accuracy_score(labels[is_labelled], predictions[is_labelled]))
    assert metrics.per_class == pytest.approx(dict(zip("abc", recalls, strict=True)))
    assert metrics.balanced_accuracy == pytest.approx(np.mean(recalls))
    assert metrics.h_score == pytest.approx(hmean([np.mean(recalls), unknown_recall]))
    assert metrics.confusion == confusion_matrix(*known, labels=range(4)).tolist()
