"""Base classes, inputs and shared functions of the losses."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from fdd_cli.config.components import LossConfig
from fdd_cli.models.heads import build_mlp

SOURCE, TARGET = "source", "target"
Statistics = dict[str, Tensor]


class Outputs(NamedTuple):
    """The forward pass of one training step, by domain name. Every domain has the same batch size B.

    Embeddings have shape (B, D), logits (B, K) and class priors (K,).
    """

    embeddings: dict[str, Tensor]
    logits: dict[str, Tensor]
    #: Class indices (B,), or pseudo-label probabilities (B, K).
    labels: dict[str, Tensor]
    class_priors: dict[str, Tensor]
    #: A scalar that increases from 0 to 1 during training.
    ramp: Tensor


def reverse_gradient(features: Tensor, strength: Tensor | float) -> Tensor:
    """Apply a gradient reversal layer: return the values of `features`, with the gradient scaled by −`strength`."""
    detached = features.detach()
    return detached + (detached - features) * strength


def get_critic_scores(critic_logits: Tensor, logits: Tensor) -> Tensor:
    """Return v, of shape (N,): the critic's logit for the class that the main head predicts. Inputs are (N, K)."""
    return critic_logits.float().gather(1, logits.argmax(1, keepdim=True))[:, 0]


def entropy(logits: Tensor) -> Tensor:
    """Return the entropy (N,) of the softmax of `logits` (N, K)."""
    return -(logits.softmax(1) * logits.log_softmax(1)).sum(1)


class Loss(nn.Module):
    """A loss whose `forward` returns a scalar and named statistics for one training step."""

    def __init__(self, config: LossConfig, class_count: int) -> None:
        super().__init__()
        self.config = config

    def forward(self, outputs: Outputs) -> tuple[Tensor, Statistics]:
        raise NotImplementedError


class TargetLoss(Loss):
    """A loss on the target logits that combines with any method. Its weight is the config field called `name`."""

    name: str

    def compute_loss(self, logits: Tensor, outputs: Outputs) -> Tensor:
        """Return the unweighted scalar loss for the target `logits` (B, K)."""
        raise NotImplementedError

    def forward(self, outputs: Outputs) -> tuple[Tensor, Statistics]:
        loss = self.compute_loss(outputs.logits[TARGET], outputs)
        return outputs.ramp * getattr(self.config, self.name) * loss, {self.name: loss}


class AdversarialLoss(Loss):
    """A loss whose `divergence` a critic maximizes and, through gradient reversal, the feature extractor minimizes."""

    def __init__(self, config: LossConfig, class_count: int) -> None:
        super().__init__(config, class_count)
        self.critic = self.build_critic(class_count)

    def build_critic(self, class_count: int) -> nn.Module:
        return build_mlp(self.config.model, class_count)

    def compute_scores(self, embeddings: Tensor, logits: Tensor) -> Tensor:
        """Return the critic's scores (N,) for `embeddings` (N, D) and the main head's `logits` (N, K)."""
        return get_critic_scores(self.critic(embeddings), logits)

    def divergence(self, v_s: Tensor, v_t: Tensor) -> Tensor:
        """Return the scalar objective d for the source scores `v_s` (B,) and the target scores `v_t` (B,)."""
        raise NotImplementedError

    def forward(self, outputs: Outputs) -> tuple[Tensor, Statistics]:
        embeddings, logits = (torch.cat([rows[SOURCE], rows[TARGET]]) for rows in (outputs.embeddings, outputs.logits))
        scores = self.compute_scores(reverse_gradient(embeddings, self.config.reversal * outputs.ramp), logits.detach())
        with torch.autocast(scores.device.type, enabled=False):
            d = self.divergence(*scores.float().chunk(2))
        return -self.config.weight * d, {"divergence": d}
