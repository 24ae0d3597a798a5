"""Metrics of a model that need no target labels. Training optimizes none of them."""

from collections.abc import Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from fdd_cli.numerics.statistics import compute_centroid_similarity

#: The key of the chosen alignment's LDA among the validated models.
LDA_REFERENCE = "gaussians"


class ValidationMetrics(NamedTuple):
    """The field names are keys of report.json."""

    #: The validation accuracy, importance-weighted by the target's estimated class prior.
    source_accuracy: float
    #: The centroid similarity, from −1 to 1.
    shape: float
    #: The perplexity of the predicted class prior.
    classes_used: float


class ValidationResult(NamedTuple):
    metrics: Mapping[str, ValidationMetrics]
    #: The effective sample size of the validation split under the importance weights.
    effective_size: float


def validate_models(
    source_means: Tensor, target: Tensor, predictions: Mapping[str, tuple[Tensor, Tensor]], labels: Tensor
) -> ValidationResult:
    """Compute each model's metrics from its `predictions` for the validation split (with `labels`) and `target`."""
    class_count = len(source_means)
    priors = {name: pair[1].bincount(minlength=class_count) / len(target) for name, pair in predictions.items()}
    weights = (sum(priors.values()) / labels.bincount(minlength=class_count).clamp(min=1))[labels]
    total = weights.sum().clamp(min=1e-12)
    metrics = {
        name: ValidationMetrics(
            float(weights[on_source == labels].sum() / total),
            compute_centroid_similarity(source_means, target, on_target),
            float(torch.special.entr(priors[name]).sum().exp()),
        )
        for name, (on_source, on_target) in predictions.items()
    }
    return ValidationResult(metrics, max(1.0, float(total**2 / weights.square().sum().clamp(min=1e-12))))
