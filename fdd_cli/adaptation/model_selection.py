"""The label-free rules that choose an alignment, and that accept or reject a trained network."""

import math

from fdd_cli.adaptation.validation_metrics import LDA_REFERENCE, ValidationResult
from fdd_cli.config.components import AUTO, SelectionConfig


def choose_alignment(shift_score: float, target_count: int, config: SelectionConfig) -> str:
    if config.alignment != AUTO:
        return config.alignment
    if target_count < config.fewest_to_align or shift_score < config.slight_shift:
        return "none"
    return "source-mix" if shift_score > config.strong_shift else "predicted-mix"


def get_rejection_reason(
    current: str, proposed: str, result: ValidationResult, target_count: int, config: SelectionConfig
) -> str | None:
    """Return why the model `proposed` must not replace the model `current`, or None if it may."""
    old, new = result.metrics[current], result.metrics[proposed]
    # A network memorizes a smaller target, and then generalizes worse to new images of that domain.
    min_count = max(config.fewest_to_adapt, round(config.fewest_per_class * old.classes_used))
    if target_count < min_count:
        return f"the target has {target_count:,} images, and a network needs {min_count:,}"
    drop = old.source_accuracy - new.source_accuracy
    if drop > config.source_loss_allowed + 2 * math.sqrt(abs(drop) / result.effective_size):
        return f"held-out source accuracy fell from {old.source_accuracy:.0%} to {new.source_accuracy:.0%}"
    # Self-training can collapse small classes into large ones. LDA cannot, since it keeps every source mean.
    lda = result.metrics.get(LDA_REFERENCE)
    if lda and new.classes_used < config.least_classes_kept * lda.classes_used:
        return f"it collapsed to about {new.classes_used:.1f} classes, where LDA predicts {lda.classes_used:.1f}"
    return None
