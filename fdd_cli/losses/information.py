"""Information maximization: mean entropy + KL(mean prediction ‖ class prior).

With a uniform prior, this equals log K minus the mutual information between inputs and predictions.
"""

from torch import Tensor

from fdd_cli.losses.base import TARGET, Outputs, TargetLoss, entropy


class InformationLoss(TargetLoss):
    name = "information"

    def compute_loss(self, logits: Tensor, outputs: Outputs) -> Tensor:
        mean = logits.softmax(1).mean(0)
        return entropy(logits).mean() + (mean * ((mean + 1e-8) / outputs.class_priors[TARGET]).log()).sum()
