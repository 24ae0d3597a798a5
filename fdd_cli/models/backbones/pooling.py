"""Reduce a network's output to one feature vector for each image."""

from torch import Tensor, nn

from fdd_cli.utils.errors import InputError


class AveragePool(nn.Module):
    """Average over `dimensions`, after dropping the first `prefix_count` entries of dimension 1."""

    def __init__(self, dimensions: tuple[int, ...], prefix_count: int = 0) -> None:
        super().__init__()
        self.dimensions, self.prefix_count = dimensions, prefix_count

    def forward(self, features: Tensor) -> Tensor:
        return features[:, self.prefix_count :].mean(self.dimensions)


def add_pooling(network: nn.Module, output: object, name: str) -> tuple[nn.Module, int]:
    """Return a network that gives (N, C), and C. `output` is what timm's `network` returns for a batch.

    Tokens (N, L, C) are averaged without the class and register tokens, and feature maps over their positions.
    """
    if isinstance(output, Tensor) and output.ndim == 2:
        return network, output.shape[1]
    if isinstance(output, Tensor) and output.ndim == 3:
        return nn.Sequential(network, AveragePool((1,), getattr(network, "num_prefix_tokens", 0))), output.shape[2]
    if isinstance(output, Tensor) and output.ndim == 4:
        is_channels_last = getattr(network, "output_fmt", "NCHW") == "NHWC"
        widths = [getattr(network, attribute, None) for attribute in ("num_features", "head_hidden_size")]
        if (width := output.shape[3 if is_channels_last else 1]) in widths:
            return nn.Sequential(network, AveragePool((1, 2) if is_channels_last else (2, 3))), width
    found = f"a tensor of shape {tuple(output.shape)}" if isinstance(output, Tensor) else f"a {type(output).__name__}"
    raise InputError(f"{name} returns {found}, which cannot be pooled to one feature vector. Change --backbone.")
