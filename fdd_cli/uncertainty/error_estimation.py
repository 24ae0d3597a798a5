"""An estimate of a model's error on unlabelled images, and an upper bound on it."""

from functools import cached_property

import torch
from torch import Tensor

from fdd_cli.features.feature_set import AdaptationData, FeatureSet
from fdd_cli.features.inference import Predictions, compute_logits, predict_features
from fdd_cli.models.candidates import CandidateModels
from fdd_cli.models.classifier import Classifier
from fdd_cli.models.prototype_knn import PrototypeKnnScorer
from fdd_cli.numerics.critics import count_true
from fdd_cli.numerics.statistics import compute_centroid_similarity, compute_class_means
from fdd_cli.runtime.device import DeviceContext
from fdd_cli.schemas.runs import ErrorEstimate
from fdd_cli.theory.bounds import Disagreement, compute_gap_bound
from fdd_cli.theory.confidence_limits import BinomialCount
from fdd_cli.uncertainty.calibration import fit_calibrator

#: At an OOD score of 1, this fraction of the apparently correct predictions may be errors that no critic detects.
#: `python -m benchmarks.trust` fits and prints it.
ALLOWANCE = 0.64
#: If the bound exceeds the estimate by more than this, the estimate is reported as unreliable.
MAX_BOUND_SLACK = 0.4
#: Below this centroid similarity and above this OOD score, the predicted classes may be unrelated clusters.
_MIN_CENTROID_SIMILARITY, _MAX_OOD_SCORE = 0.45, 0.25
KNN_CRITIC = "nearest source images"


def compute_upper_limit(estimate: float, image_count: int, delta: float = 0.05) -> float:
    return BinomialCount(round(estimate * image_count), image_count).upper_limit(delta)


class ErrorEstimator:
    """Compares a run's selected model with its critics, on the validation split and on `images`."""

    def __init__(
        self, models: CandidateModels, sample: AdaptationData, images: FeatureSet, context: DeviceContext
    ) -> None:
        self.models, self.model, self.sample, self.images, self.device_context = (
            models,
            models.selected,
            sample,
            images,
            context,
        )
        self.source_classes, self.target_classes = self._predict_classes(self.model)
        self.source_errors = count_true(self.source_classes != sample.validation.required_labels)

    def _predict_classes(self, model: Classifier) -> tuple[Tensor, Tensor]:
        """Return the classes that `model` predicts for the validation split and for the images."""
        source, target = (images.read(model.backbone.name) for images in (self.sample.validation, self.images))
        head, context = model.head.without_calibrator(), self.device_context
        return compute_logits(head, source, context, False).argmax(1), compute_logits(head, target, context).argmax(1)

    @cached_property
    def predictions(self) -> Predictions:
        """Predictions with calibrated confidence, even if the model was saved without a calibrator."""
        head = self.model.head
        if head.calibrator is None:
            head = head.without_calibrator()
            head.calibrator = fit_calibrator(self.models, self.sample, self.device_context)
        return predict_features(head, self.images.read(self.model.backbone.name), self.device_context)

    @cached_property
    def _knn(self) -> tuple[Tensor, Tensor, float]:
        """The kNN classifier's classes for the validation split and for the images, and the OOD score."""
        sample, backbone, calibrator = self.sample, self.models.reference, self.model.head.calibrator
        source = sample.source.read_standardized(backbone)
        if calibrator is not None and self.model.backbone is backbone:
            scorer = calibrator.scorer.cpu()
        else:
            target = sample.target.read_standardized(backbone)
            scorer = PrototypeKnnScorer.fit(source, sample.source.required_labels, len(self.model.classes), target)
        on_source = scorer.query(sample.validation.read_standardized(backbone) - source.mean(0) + scorer.center)
        on_target = scorer.query(self.images.read_standardized(backbone))
        ratio = (on_target.margin.mean() / on_source.margin.mean().clamp(min=1e-3)).nan_to_num().clamp(0, 1)
        return on_source.class_similarities.argmax(1), on_target.class_similarities.argmax(1), 1 - float(ratio)

    @property
    def ood_score(self) -> float:
        """The fraction of the validation split's mean kNN margin that the images lack."""
        return self._knn[2]

    @cached_property
    def critics(self) -> dict[str, Disagreement]:
        """The counts of every candidate and of the kNN classifier. A critic never disagrees with a rejection."""
        classes = {name: self._predict_classes(model) for name, model in self.models.split_candidates().items()}
        is_accepted = torch.from_numpy(~self.predictions.is_rejected)
        return {
            name: Disagreement(
                count_true(on_source != self.source_classes),
                count_true((on_target != self.target_classes) & is_accepted),
                count_true(on_source != self.sample.validation.required_labels),
            )
            for name, (on_source, on_target) in (classes | {KNN_CRITIC: self._knn[:2]}).items()
        }

    @cached_property
    def centroid_similarity(self) -> float:
        """Measured on the run's sample of its own target, since a batch may be too small for class means."""
        source, target, model = self.sample.source, self.sample.target, self.model.without_unused_calibrator()
        means = compute_class_means(
            source.read_standardized(self.models.reference), source.required_labels, len(model.classes)
        )
        labels = torch.from_numpy(
            predict_features(model.head, target.read(model.backbone.name), self.device_context).labels
        )
        return compute_centroid_similarity(
            means, target.read_standardized(self.models.reference)[labels >= 0], labels[labels >= 0]
        )

    def estimate_error(
        self, delta: float = 0.05, lambda_star: float = 0.0, has_drifted: bool = False, allowance: float = ALLOWANCE
    ) -> ErrorEstimate:
        estimate = 1 - float(self.predictions.confidence.mean())
        limit = compute_upper_limit(estimate, len(self.images), delta)
        # The confidence is calibrated for the run's own target, so after drift the allowance is 1.
        calibrated = limit + (1 - limit) * self.ood_score * (1.0 if has_drifted else allowance)
        gap = compute_gap_bound(self.source_errors, list(self.critics.values()), delta).total
        bound, reason = min(1.0, max(gap, calibrated) + lambda_star), None
        if self.ood_score > _MAX_OOD_SCORE and self.centroid_similarity < _MIN_CENTROID_SIMILARITY:
            similarity = f"centroid similarity {self.centroid_similarity:.2f}; minimum {_MIN_CENTROID_SIMILARITY}"
            bound, reason = 1.0, f"the predicted classes may not correspond to the source's classes ({similarity})"
        elif bound - lambda_star - estimate > MAX_BOUND_SLACK or bound == 1:
            reason = self._explain_slack(gap > calibrated, estimate, has_drifted)
        return ErrorEstimate(
            error_estimate=estimate,
            error_bound=bound,
            error_range=(max(0.0, 2 * estimate - bound), bound),
            cannot_tell=reason,
            calibrated_bound=calibrated,
            remoteness=self.ood_score,
            shape=self.centroid_similarity,
        )

    def _explain_slack(self, is_gap_bound: bool, estimate: float, has_drifted: bool) -> str:
        if has_drifted:
            return "these images have drifted from the run's target"
        if not is_gap_bound:
            return (
                "there are too few images"
                if self.ood_score < _MAX_OOD_SCORE
                else "the images are very unlike the source"
            )
        name, critic = max(self.critics.items(), key=lambda item: item[1].target.rate - item[1].source.rate)
        if critic.target.rate - critic.source.rate + self.source_errors.rate - estimate > MAX_BOUND_SLACK / 2:
            return f"another candidate ({name}) disagrees with the model on {critic.target.rate:.0%} of the images"
        return f"{self.source_errors.total:,} held-out source images and {len(self.images):,} target images are too few"
