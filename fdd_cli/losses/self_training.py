"""Cross-entropy against the target's pseudo-labels (B, K). A sample whose pseudo-label is all zeros contributes 0."""

from torch import Tensor

from fdd_cli.losses.base import TARGET, Outputs, TargetLoss


class SelfTrainingLoss(TargetLoss):
    name = "self_training"

    def compute_loss(self, logits: Tensor, outputs: Outputs) -> Tensor:
        return -(outputs.labels[TARGET] * logits.log_softmax(1)).sum(1).mean()
