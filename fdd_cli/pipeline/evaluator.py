"""A run's scores against its target's evaluation labels. They are only reported: no stage may depend on them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from fdd_cli.data.cache import compute_digest
from fdd_cli.data.classes import Labels
from fdd_cli.data.dataset import Sample
from fdd_cli.evaluation.metrics import compute_accuracy, compute_metrics
from fdd_cli.features.feature_set import FeatureSet
from fdd_cli.features.inference import Predictions, predict_rows
from fdd_cli.models.classifier import Classifier
from fdd_cli.runs.metrics_logger import Record
from fdd_cli.runtime.device import DeviceContext
from fdd_cli.schemas.runs import Oracle, TargetSummary

_MAX_INTERMEDIATE_COUNT = 10_000


def hash_labelled_samples(samples: Sequence[Sample], labels: np.ndarray) -> str:
    """Return a hash of the images and their labels that ignores their paths and order."""
    pairs = zip(samples, labels.tolist(), strict=True)
    return compute_digest(*sorted(b"%b%d;" % (sample.fingerprint, label) for sample, label in pairs)).hex()


def find_oracle_step(records: Sequence[Record]) -> Oracle | None:
    """Return the last stage's evaluated step with the highest target accuracy."""
    scored = [r for r in records if r["stage"] == records[-1]["stage"] and r.get("target_accuracy") is not None]
    best = max(scored, key=lambda record: record["target_accuracy"], default=None)
    return Oracle(best_target_accuracy=best["target_accuracy"], step=best["step"]) if best else None


@dataclass(frozen=True)
class Evaluator:
    #: The target or its test split, without annotated images.
    samples: list[Sample]
    images: FeatureSet
    labels: Labels
    validation: FeatureSet
    device_context: DeviceContext

    def _measure_accuracy(
        self, model: Classifier, images: FeatureSet, labels: np.ndarray, aligned: bool
    ) -> float | None:
        if not np.any(labels >= 0):
            return None
        predictions = predict_rows(model, images.get_inputs(model.backbone), self.device_context, aligned=aligned)
        return compute_accuracy(predictions.classes, labels)

    def score_source(self, model: Classifier) -> float | None:
        return self._measure_accuracy(model, self.validation, self.validation.required_labels.numpy(), aligned=False)

    def score_model(self, model: Classifier, is_finished: bool = True) -> dict[str, float | None]:
        """Return the validation and target accuracies. An unfinished model is scored on a subset of the target."""
        rows = np.random.default_rng(0).permutation(len(self.images))[
            : None if is_finished else _MAX_INTERMEDIATE_COUNT
        ]
        accuracy = self._measure_accuracy(model, self.images.subset(rows), self.labels.indices[rows], aligned=True)
        return {"source_accuracy": self.score_source(model), "target_accuracy": accuracy}

    def predict_target(self, model: Classifier) -> Predictions:
        return predict_rows(
            model.without_unused_calibrator(), self.images.get_inputs(model.backbone), self.device_context
        )

    def summarize_target(
        self, predicted: np.ndarray, classes: list[str], references: list[str], count: int
    ) -> TargetSummary:
        scores = compute_metrics(predicted, self.labels, classes)
        keys = ("accuracy", "overall_accuracy", "interval", "balanced_accuracy")
        metrics = {key: getattr(scores, key, None) for key in keys}
        digest = hash_labelled_samples(self.samples, self.labels.indices)
        return TargetSummary(
            domain=references[0],
            domains=references,
            count=count,
            digest=digest,
            unknown_classes=self.labels.unknown,
            **metrics,
        )
