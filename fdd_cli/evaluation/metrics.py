"""Classification metrics. This is the only use of the target's evaluation labels."""

from statistics import harmonic_mean

import numpy as np

from fdd_cli.data.classes import UNKNOWN, UNLABELLED, Labels
from fdd_cli.schemas.runs import Scores
from fdd_cli.theory.confidence_limits import BinomialCount

_MAX_CONFUSION_MATRIX_CLASSES = 1000


def compute_accuracy(predictions: np.ndarray, labels: np.ndarray) -> float | None:
    """Return the accuracy of `predictions` (N,) on the samples whose `labels` (N,) are known classes, or None."""
    is_known = labels >= 0
    return float(np.mean(predictions[is_known] == labels[is_known])) if is_known.any() else None


def compute_metrics(predictions: np.ndarray, labels: Labels, classes: list[str]) -> Scores | None:
    """Return the closed-set and open-set metrics of `predictions` (N,), or None if no label is a known class.

    `predictions` is UNKNOWN for a rejected sample.
    """
    is_known = labels.indices >= 0
    if not is_known.any():
        return None
    overall = BinomialCount(int(np.sum(predictions == labels.indices)), int(np.sum(labels.indices != UNLABELLED)))
    unknown_predictions = predictions[labels.indices == UNKNOWN]
    unknown_accuracy = float(np.mean(unknown_predictions == UNKNOWN)) if len(unknown_predictions) else None
    known_labels, predictions, class_count = labels.indices[is_known], predictions[is_known], len(classes)
    support = np.bincount(known_labels, minlength=class_count)
    true_positives = np.bincount(known_labels[known_labels == predictions], minlength=class_count)
    per_class = {classes[i]: float(true_positives[i] / support[i]) for i in np.flatnonzero(support)}
    correct = BinomialCount(int(true_positives.sum()), len(known_labels))
    balanced, confusion = float(np.mean(list(per_class.values()))), None
    if class_count <= _MAX_CONFUSION_MATRIX_CLASSES:
        cells = (known_labels * class_count + predictions)[predictions >= 0]
        confusion = np.bincount(cells, minlength=class_count * class_count).reshape(class_count, class_count).tolist()
    return Scores(
        overall_accuracy=overall.rate,
        overall_count=overall.total,
        overall_interval=overall.interval(),
        unknown_accuracy=unknown_accuracy,
        h_score=None if unknown_accuracy is None else harmonic_mean([balanced, unknown_accuracy]),
        rejected=int(np.sum(predictions == UNKNOWN)),
        accuracy=correct.rate,
        count=correct.total,
        interval=correct.interval(),
        balanced_accuracy=balanced,
        per_class=per_class,
        per_class_count={classes[i]: int(support[i]) for i in np.flatnonzero(support)},
        classes=classes,
        confusion=confusion,
        unknown_classes=labels.unknown,
        unlabelled=int(np.sum(labels.indices == UNLABELLED)),
    )
