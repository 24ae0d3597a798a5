"""Conditional adversarial adaptation (Long et al. 2018): DANN on embedding ⊗ predicted probabilities."""

import torch
from torch import Tensor, nn

from fdd_cli.losses.methods.dann import DannLoss
from fdd_cli.models.heads import build_mlp

# Above this dimension, CDAN replaces the outer product with a randomized multilinear map.
_MAX_OUTER_PRODUCT_DIM = 4096
_RANDOM_MAP_DIM = 1024


class CdanLoss(DannLoss):
    embedding_map: Tensor
    class_map: Tensor

    def build_critic(self, class_count: int) -> nn.Module:
        self.is_randomized = self.config.model.width * class_count > _MAX_OUTER_PRODUCT_DIM
        if not self.is_randomized:
            return build_mlp(self.config.model, 1, self.config.model.width * class_count)
        self.register_buffer("embedding_map", torch.randn(self.config.model.width, _RANDOM_MAP_DIM))
        self.register_buffer("class_map", torch.randn(class_count, _RANDOM_MAP_DIM))
        return build_mlp(self.config.model, 1, _RANDOM_MAP_DIM)

    def compute_scores(self, embeddings: Tensor, logits: Tensor) -> Tensor:
        probabilities = logits.softmax(1)
        if self.is_randomized:
            joint = (embeddings @ self.embedding_map) * (probabilities @ self.class_map) / _RANDOM_MAP_DIM**0.5
        else:
            joint = (probabilities[:, :, None] * embeddings[:, None]).flatten(1)
        return super().compute_scores(joint, logits)
