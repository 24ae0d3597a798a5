"""Margin disparity discrepancy (Zhang et al. 2019): d = (γ·mean log p′_s + mean log(1 − p′_t)) / (γ + 1).

p′ is the critic's probability of the class that the main head predicts. Dividing by γ + 1 gives d the scale of DANN.
"""

import torch
from torch import Tensor
from torch.nn import functional as F

from fdd_cli.losses.base import AdversarialLoss, get_critic_scores


class MddLoss(AdversarialLoss):
    def compute_scores(self, embeddings: Tensor, logits: Tensor) -> Tensor:
        """Return the log-odds of p′, of shape (N,), from which log p′ and log(1 − p′) follow without overflow."""
        critic_logits = self.critic(embeddings).float()
        other_logits = critic_logits.scatter(1, logits.argmax(1, keepdim=True), -torch.inf)
        return get_critic_scores(critic_logits, logits) - other_logits.logsumexp(1)

    def divergence(self, v_s: Tensor, v_t: Tensor) -> Tensor:
        margin = self.config.mdd_margin
        return (margin * F.logsigmoid(v_s).mean() + F.logsigmoid(-v_t).mean()) / (margin + 1)
