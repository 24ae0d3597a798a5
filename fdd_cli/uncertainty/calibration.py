"""Fitting a run's calibrator: its banks from the run's images, and its logistic weights from labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fdd_cli.config.components import SOURCE_ONLY
from fdd_cli.data.classes import UNKNOWN
from fdd_cli.features.feature_set import AdaptationData, FeatureSet
from fdd_cli.features.inference import compute_logits
from fdd_cli.models.calibrator import Calibrator
from fdd_cli.models.candidates import ALIGNED, LDA_PREFIX, CandidateModels
from fdd_cli.models.prototype_knn import PrototypeKnnScorer
from fdd_cli.numerics.statistics import fit_inverse_temperature
from fdd_cli.runtime.device import DeviceContext

#: One weight for each of `calibrator.SIGNALS`, for novelty and then for correctness, without and with --open-set.
#: `python -m benchmarks.trust` fits and prints them.
WEIGHTS = {
    False: ((-4.23, -1.26, 0, 0, 0, 0, 0), (0.47, 0, 0, 0.81, 0.31, -0.02, 0)),
    True: ((-3.1, 0, -3.33, 0, 0, 0, 0), (0.83, 0, 1.81, 0.57, 0.24, 0.1, 0)),
}
#: The weights for correctness after label correction, where the probability of the unknown class is a last signal.
#: `python -m benchmarks.labels confidence` evaluates these rounded values, and prints a fit.
CORRECTED_WEIGHTS = (0.5, 0, 0, 0.5, 0.1, 0.2, 0.4, -0.5)
#: The weights for novelty once the unknown class has labels: an image is rejected if that class is the majority.
_CORRECTED_NOVELTY_WEIGHTS = (-4.9, 0, 0, 0, 0, 0, 0, 1.25)
#: The standard deviations of the normal prior around those weights. They are small, since a run's labels are few.
_PRIOR_STD = ((0,) * 8, (0.4, 0, 0.1, 0.2, 0.1, 0.1, 0.2, 0))
#: The threshold if only user-selected labels have the unknown class. It exceeds the largest novelty of
#: `WEIGHTS[False]`, 0.67, so that only those labels can cause a rejection.
LOCAL_NOVELTY_THRESHOLD = 0.7
#: Class similarities are about this many times smaller on a shifted target than on the source.
_SHIFT_FACTOR = 2.0


class CalibrationSet(NamedTuple):
    """The signals (N, S) and the outcomes (N,) of labelled images that the model was not fitted to."""

    signals: Tensor
    is_correct: Tensor
    is_unknown: Tensor


def fit_calibrator(
    models: CandidateModels, sample: AdaptationData, context: DeviceContext, open_set: bool = False
) -> Calibrator:
    """Fit the calibrator of the selected model, without target labels."""
    backbone, class_count = models.selected.backbone, len(models.selected.classes)
    source, validation = sample.source, sample.validation
    if not validation:
        is_validation = np.arange(len(source)) % 10 == 0
        source, validation = source.subset(~is_validation), source.subset(is_validation)
    train, held_out, target = (images.read_standardized(backbone) for images in (source, validation, sample.target))
    scorer, labels = (
        PrototypeKnnScorer.fit(train, source.required_labels, class_count, target),
        validation.required_labels,
    )
    result = scorer.query(held_out - train.mean(0) + scorer.center)
    # Label smoothing by the rule of succession keeps a perfect validation accuracy from implying certainty.
    scale = (
        _SHIFT_FACTOR
        * fit_inverse_temperature(
            result.class_similarities,
            torch.logspace(0, 2, 60),
            lambda logits: F.cross_entropy(logits, labels, label_smoothing=1 / (len(labels) + 2)),
        )[0]
    )
    predicted = compute_logits(models.selected.head, validation.read(backbone.name), context, aligned=False).argmax(1)
    mean = _average_candidates(models, sample.target.subset(slice(len(scorer.target))), context)
    state = {
        "inverse_temperature": torch.tensor(scale),
        "source_margin": result.margin.mean().clamp(min=1e-3),
        "knn_probabilities": (scale * scorer.query_bank().class_similarities).softmax(1).half(),
        # No candidate predicts an added class.
        "ensemble_probabilities": F.pad(mean, (0, class_count - mean.shape[1])).half(),
        "reliability": _compute_reliability(predicted, labels, class_count),
        "weights": torch.tensor(WEIGHTS[open_set]),
        "threshold": torch.tensor(0.5 if open_set else 1.0),
    }
    return Calibrator(backbone.widths, state | scorer.state_dict(prefix="scorer."))


def _average_candidates(models: CandidateModels, images: FeatureSet, context: DeviceContext) -> Tensor:
    """Return the candidates' mean probabilities (N, K), without rejected alignments, whose errors are correlated."""
    candidates = models.split_candidates()
    rejected = {
        name for name in candidates if name.startswith(LDA_PREFIX) or (name == SOURCE_ONLY and ALIGNED in candidates)
    }
    included = [
        model for name, model in candidates.items() if name not in rejected - models.selected.head.weights.keys()
    ]
    probabilities = (compute_logits(model.head, images.read(model.backbone.name), context).exp() for model in included)
    return sum(probabilities, torch.zeros(())) / len(included)


def _compute_reliability(predicted: Tensor, labels: Tensor, class_count: int) -> Tensor:
    correct = predicted[predicted == labels]
    overall = torch.tensor((len(correct) + 1) / (len(labels) + 2))
    precision = (correct.bincount(minlength=class_count) + 2 * overall) / (
        predicted.bincount(minlength=class_count) + 2
    )
    return precision.logit() - overall.logit()


def fit_logistic_weights(
    data: CalibrationSet, prior_mean: Tensor, prior_std: Tensor, sample_weights: Tensor | float = 1.0
) -> Tensor:
    """Return the MAP weights (2, S) of the logistic regressions for novelty and correctness, under a normal prior."""
    outcomes = torch.stack([data.is_unknown, data.is_correct]).float()
    scaled, offsets = data.signals * prior_std[:, None], prior_mean @ data.signals.T
    weighted = (scaled * torch.as_tensor(sample_weights).view(-1, 1)).mT
    # Böhning's bound on the Hessian makes every step a descent.
    inverse = torch.linalg.inv(weighted @ scaled / 4 + torch.eye(prior_mean.shape[1]))
    deltas = torch.zeros(*prior_mean.shape, 1)
    for _ in range(500):
        errors = (offsets[..., None] + scaled @ deltas).sigmoid() - outcomes[..., None]
        deltas -= inverse @ (weighted @ errors + deltas)
    return prior_mean + prior_std * deltas[..., 0]


def calibrate_with_annotations(
    calibrator: Calibrator, features: Tensor, labels: Tensor, is_representative: Tensor, out_of_fold: Tensor
) -> None:
    """Refit a label-free `calibrator` in place to the representative labels. Other labels would bias the confidence.

    `features` (L, D) are the backbone's. `out_of_fold` holds the representative images' cross-validated probabilities.
    """
    if (labels == UNKNOWN).any():
        calibrator.threshold = calibrator.threshold.clamp(max=LOCAL_NOVELTY_THRESHOLD)
    if not is_representative.any():
        return
    labels = labels[is_representative]
    novelty_weights: Sequence[float] = (*calibrator.weights[0].tolist(), 0)
    if (labels == UNKNOWN).any():
        novelty_weights, calibrator.threshold = _CORRECTED_NOVELTY_WEIGHTS, torch.tensor(0.5)
    calibrator.weights = torch.tensor([novelty_weights, CORRECTED_WEIGHTS])
    signals = calibrator.cpu().compute_signals(features[is_representative], out_of_fold)
    data = CalibrationSet(signals, out_of_fold.argmax(1) == labels, labels == UNKNOWN)
    calibrator.weights = fit_logistic_weights(data, calibrator.weights, torch.tensor(_PRIOR_STD))
