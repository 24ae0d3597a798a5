"""Selection among the proposed ensembles, without target labels."""

from typing import Any

from torch import Tensor

from fdd_cli.adaptation.model_selection import get_rejection_reason
from fdd_cli.adaptation.validation_metrics import ValidationResult, validate_models
from fdd_cli.config.components import SelectionConfig
from fdd_cli.features.inference import compute_logits
from fdd_cli.models.candidates import CandidateModels
from fdd_cli.models.classifier import Classifier
from fdd_cli.models.ensemble import Ensemble
from fdd_cli.numerics.statistics import compute_class_means
from fdd_cli.pipeline.state import FitContext, FitState, Weights
from fdd_cli.schemas.runs import Selection


def _validate_proposals(context: FitContext, state: FitState) -> ValidationResult:
    def predict_classes(weights: Weights) -> tuple[Tensor, Tensor]:
        model, device = state.build_ensemble(weights), context.device_context
        source, target = (images.read(model.backbone.name) for images in (state.sample.validation, state.sample.target))
        return compute_logits(model.head, source, device, False).argmax(1), compute_logits(
            model.head, target, device
        ).argmax(1)

    source, labels, target = state.read_reference_features()
    predictions = {name: predict_classes(weights) for name, weights in (state.proposals | state.references).items()}
    means = compute_class_means(source, labels, len(context.classes))
    return validate_models(means, target, predictions, state.sample.validation.required_labels)


def select_model(context: FitContext, state: FitState, config: SelectionConfig) -> Selection:
    """Start from the baseline, and accept each later proposal unless validation rejects it."""
    names = list(state.proposals)
    validators: dict[str, Any] = {}
    if names == [state.baseline]:
        selected, reasons = state.baseline, ["It is the source-only baseline."]
    elif not config.safeguard:
        selected, reasons = names[-1], ["--safeguard is off, so nothing was compared."]
    else:
        result, selected, reasons = _validate_proposals(context, state), state.baseline, list(state.notes)
        validators = {name: metrics._asdict() for name, metrics in result.metrics.items()}
        for name in names[names.index(state.baseline) + 1 :]:
            if reason := get_rejection_reason(selected, name, result, len(context.data.target), config):
                reasons.append(f"The {name} model was rejected, because {reason}.")
            else:
                selected = name
                reasons.append(f"The {name} model passed the label-free checks; only labels can show that it helped.")
    weights = state.proposals[selected]
    return Selection(
        kept=selected, shares=weights, reason=" ".join(reasons), validators=validators, **state.diagnostics
    )


def collect_models(context: FitContext, state: FitState, weights: Weights) -> CandidateModels:
    """Return the model of `weights`, a model for each other backbone, and always one for the reference backbone."""
    models = {state.reference.name: Classifier(state.reference, Ensemble({}, {}), context.classes)}
    models |= {model.backbone.name: state.build_ensemble({name: 1.0}) for name, model in state.candidates.items()}
    return CandidateModels(state.build_ensemble(weights), models.values())
