"""Domain-adversarial training (Ganin et al. 2016): d = log 2 − the domain classifier's cross-entropy."""

import math

from torch import Tensor, nn
from torch.nn import functional as F

from fdd_cli.losses.base import AdversarialLoss
from fdd_cli.models.heads import build_mlp


class DannLoss(AdversarialLoss):
    def build_critic(self, class_count: int) -> nn.Module:
        return build_mlp(self.config.model, 1)

    def compute_scores(self, embeddings: Tensor, logits: Tensor) -> Tensor:
        return self.critic(embeddings)[:, 0]

    def divergence(self, v_s: Tensor, v_t: Tensor) -> Tensor:
        return math.log(2) + (F.logsigmoid(v_s).mean() + F.logsigmoid(-v_t).mean()) / 2
