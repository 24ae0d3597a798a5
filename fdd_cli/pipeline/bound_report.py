"""The report of `fdd bound`: the error estimate, the paper's bounds, and the oracle values."""

import math

import numpy as np
import torch

from fdd_cli.data.classes import UNLABELLED
from fdd_cli.evaluation.drift import detect_drift
from fdd_cli.features.inference import compute_logits
from fdd_cli.numerics.critics import CriticSamples, count_flexible_disagreements, count_true, estimate_atc_error
from fdd_cli.numerics.linear_models import fit_logistic
from fdd_cli.pipeline.run_features import RunFeatures
from fdd_cli.runs.data_files import read_manifest
from fdd_cli.schemas.theory import Bound, BoundOracle, BoundReport
from fdd_cli.theory.bounds import BoundComponents, compute_bounds
from fdd_cli.uncertainty.error_estimation import ErrorEstimator
from fdd_cli.utils.errors import InputError


def compute_bound_report(
    features: RunFeatures, delta: float = 0.05, div: str = "kl", lambda_star: float = 0.0
) -> BoundReport:
    """Return every bound for the target of `features`. Only the `oracle` field uses its labels."""
    run, sample, images = features.run, features.sample, features.target_features
    if not len(sample.target):
        raise InputError(f"{run.directory.path} holds no sample of its target, which is not here. Put it back.")
    if not len(images):
        raise InputError("Every stored image of the target has a label. Give other images with --data.")
    estimator, classes = ErrorEstimator(run.models, sample, images, run.device_context), len(run.classes.names)
    head, name = run.model.head.without_calibrator(), run.model.backbone.name
    logits = [
        compute_logits(head, part.read(name), run.device_context, False) for part in (sample.source, sample.validation)
    ]
    train = CriticSamples(features.get_reference_features(sample.source), logits[0].argmax(1), sample.source.labels)
    validation = CriticSamples(
        features.get_reference_features(sample.validation), estimator.source_classes, sample.validation.labels
    )
    target = CriticSamples(features.get_reference_features(images), estimator.target_classes)
    drift = detect_drift(features.get_reference_features(sample.target), target.features) if features.data else None
    verdict = estimator.estimate_error(delta, lambda_star, bool(drift and drift.has_drifted))

    candidates = list(estimator.critics.values())
    critics, pair = count_flexible_disagreements((train, target[::2]), (validation, target[1::2]), classes)
    restricted = compute_bounds(div, estimator.source_errors, candidates, [], delta)
    flexible = compute_bounds(div, estimator.source_errors, [*candidates, *critics], [pair], delta)
    bounds = {name: _format_bound(components, lambda_star, "source-fitted") for name, components in restricted.items()}
    bounds |= {
        f"flexible/{name}": _format_bound(components, lambda_star, "flexible") for name, components in flexible.items()
    }
    worst = max(candidates, key=lambda critic: critic.target.rate - critic.source.rate)
    bounds["gap"].details = {"p": worst.source.rate, "q": worst.target.rate, "r": worst.errors.rate}

    true_labels = np.full(len(images), UNLABELLED)
    if features.has_target:
        true_labels = run.classes.match(features.target, features.target_sample).indices
    training_keys = {row.tobytes() for row in read_manifest(run.directory)["target"]}
    target_logits = compute_logits(head, images.read(name), run.device_context)
    return BoundReport(
        run=str(run.directory.path),
        target_error_bound=verdict.error_bound,
        target_error_estimate=verdict.error_estimate,
        verdict=verdict,
        drift=drift,
        thresholded_confidence_estimate=estimate_atc_error(logits[1], validation.reference_labels, target_logits),
        delta=delta,
        div=div,
        held_out=len(validation),
        target_count=len(target),
        adapted_to=sum(row.tobytes() in training_keys for row in images.fingerprints),
        disagreement={name: critic.target.rate for name, critic in estimator.critics.items()},
        bounds=bounds,
        assumptions=_list_assumptions(delta, lambda_star),
        oracle=_compute_oracle(train, validation, target, estimator.predictions.labels, true_labels, classes),
    )


def _format_bound(components: BoundComponents, lambda_star: float, critics: str) -> Bound:
    sampling = components.total - components.source_error - components.divergence_term
    return Bound(
        value=min(1.0, components.total + lambda_star),
        vacuous=components.total + lambda_star >= 1,
        source_error=components.source_error,
        divergence_term=components.divergence_term if math.isfinite(components.divergence_term) else None,
        sampling_term=sampling if math.isfinite(sampling) else None,
        lambda_star=lambda_star,
        critics=critics,
        details=components.details,
        reason=None
        if math.isfinite(sampling)
        else "Infinite: the counts allow a critic that disagrees with the model on one domain only.",
    )


def _list_assumptions(delta: float, lambda_star: float) -> list[str]:
    return [
        f"λ* is taken as {lambda_star:g}: one of the critics, which are the run's candidates and the nearest source "
        "images, is right wherever the model is wrong. Only labels can check that.",
        "Mistakes that they all share, such as on an unknown class, stay within an allowance that was fitted on other "
        "data. So the bound's coverage is measured on benchmarks, not guaranteed.",
        f"Images are independent draws, and the confidence limits fail with probability at most {delta:g}. "
        "Near-duplicates, such as video frames, make them too narrow.",
    ]


def _compute_oracle(
    train: CriticSamples,
    validation: CriticSamples,
    target: CriticSamples,
    predicted: np.ndarray,
    indices: np.ndarray,
    classes: int,
) -> BoundOracle | None:
    true_labels = torch.from_numpy(indices)
    known = true_labels >= 0
    if not known.any():
        return None
    inputs, labels = target.features[known], true_labels[known]
    lambda_star = None
    if len(labels) > 1:
        both = torch.cat([train.features, inputs[::2]]), torch.cat([train.reference_labels, labels[::2]])
        joint = fit_logistic(*both, classes, penalty=10)
        scored = ((validation.features, validation.reference_labels), (inputs[1::2], labels[1::2]))
        lambda_star = sum(count_true(joint(rows).argmax(1) != expected).rate for rows, expected in scored)
    return BoundOracle(target_error=np.mean((predicted != indices)[indices != UNLABELLED]), lambda_star=lambda_star)
