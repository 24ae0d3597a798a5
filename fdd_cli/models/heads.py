"""The bottleneck and the heads of the paper's architecture."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

from fdd_cli.config.components import ModelConfig
from fdd_cli.models.backbones.small_networks import SMALL_NETWORKS


def build_mlp(config: ModelConfig, output_dim: int, input_dim: int | None = None) -> nn.Module:
    """Return the spectrally normalized two-layer network of the main head and of every critic."""
    return nn.Sequential(
        spectral_norm(nn.Linear(input_dim or config.width, config.width)),
        nn.LeakyReLU(),
        nn.Dropout(config.dropout),
        spectral_norm(nn.Linear(config.width, output_dim)),
    )


def standardize(features: Tensor, widths: list[int]) -> Tensor:
    """Apply layer normalization to each trunk's columns of `features` (N, sum(widths)), so that none dominates."""
    return torch.cat([F.layer_norm(part, part.shape[1:]) for part in features.split(widths, 1)], 1)


class Head(nn.Module):
    """Maps features (N, D) through a bottleneck to logits (N, K)."""

    def __init__(self, config: ModelConfig, widths: list[int], class_count: int) -> None:
        super().__init__()
        self.widths, self.frozen = widths, config.frozen
        linear = nn.Linear(sum(widths), config.width)
        is_small = config.backbone in SMALL_NETWORKS
        if not is_small:
            nn.init.normal_(linear.weight, std=0.005)
            nn.init.constant_(linear.bias, 0.1)
        activation = nn.LeakyReLU() if is_small else nn.ReLU()
        self.bottleneck = nn.Sequential(linear, nn.BatchNorm1d(config.width), activation, nn.Dropout(config.dropout))
        self.predictor = build_mlp(config, class_count)

    def embed(self, features: Tensor) -> Tensor:
        return self.bottleneck(standardize(features, self.widths) if self.frozen else features)

    def forward(self, features: Tensor) -> Tensor:
        return self.predictor(self.embed(features))
