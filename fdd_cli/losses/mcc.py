"""Minimum class confusion (Jin et al. 2020): the off-diagonal mass of the class correlation matrix."""

from torch import Tensor

from fdd_cli.losses.base import Outputs, TargetLoss, entropy


class MccLoss(TargetLoss):
    name = "mcc"

    def compute_loss(self, logits: Tensor, outputs: Outputs) -> Tensor:
        scaled_logits = logits / self.config.mcc_temperature
        probabilities = scaled_logits.softmax(1)
        weighted = probabilities * (1 + (-entropy(scaled_logits).detach()).exp())[:, None]
        # Each row of the matrix sums to the class's weighted mass, so only the diagonal is needed.
        return 1 - ((weighted * probabilities).sum(0) / weighted.sum(0).clamp(min=1e-12)).mean()
