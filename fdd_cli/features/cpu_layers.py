"""Floating-point and int8 linear layers on oneDNN's x86 kernels, with prepacked weights.

Every quantization scale is per weight row, per token or constant, so an image's output is independent of its batch.
"""

import torch
from torch import Tensor

#: The clipping range in standard deviations. Rotated, normalized tokens are nearly Gaussian, so one scale fits all.
_CLIP_RANGE = 4.25
_ZERO_POINT = 128


class FloatLinear:
    """A linear layer with `weight` (D_out, D_in) that computes in `dtype`."""

    def __init__(self, weight: Tensor, bias: Tensor, dtype: torch.dtype) -> None:
        self.dtype, self.bias = dtype, bias.to(dtype)
        self.weight = torch.ops.mkldnn._reorder_linear_weight(weight.to(dtype).contiguous(), 1024)

    def _apply_linear(self, inputs: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(inputs.to(self.dtype), self.weight, self.bias, "none", [], "")

    def apply_normalized(self, tokens: Tensor, inverse_std: Tensor) -> Tensor:
        """Return the output (N, L, D_out) for `tokens` (N, L, D_in) multiplied by `inverse_std` (N, L, 1)."""
        return self._apply_linear(tokens * inverse_std)

    def add_residual(self, tokens: Tensor, inputs: Tensor) -> None:
        """Add the output for `inputs` (N, L, D_in) to the residual stream `tokens` (N, L, D_out), in place."""
        tokens += self._apply_linear(inputs)


def quantize_weights(weight: Tensor) -> tuple[Tensor, Tensor]:
    """Quantize `weight` (D_out, D_in) symmetrically per row. Return the int8 weights and the scales (D_out,).

    Without VNNI, the kernel accumulates the products of two adjacent weights in 16 bits. That cannot saturate if the
    pair's positive parts, and its negative parts, each sum to at most 128 in magnitude.
    """
    first, second = weight[:, ::2], weight[:, 1::2]
    scales = torch.maximum(weight.abs().amax(1), (first + second).abs().amax(1)).clamp(min=1e-20) / 126.9
    return (weight / scales[:, None]).round().to(torch.int8), scales


class Int8Linear:
    """An int8 linear layer with the interface of `FloatLinear`.

    The class token becomes the feature vector, so it is computed in fp32. The quantization errors of the other tokens
    average out in attention.
    """

    def __init__(self, weight: Tensor, bias: Tensor) -> None:
        self.fp32_layer = FloatLinear(weight, bias, torch.float32)
        int8_weight, self.scales = quantize_weights(weight)
        self.weight = torch.ops.onednn.qlinear_prepack(int8_weight.contiguous(), None)
        self.bias, self.row_sums = bias, int8_weight.sum(1) * self.scales
        self.zero_points = torch.zeros(len(weight), dtype=torch.int64)

    def _apply_linear(self, quantized: Tensor, scale: float, zero_point: int, bias: Tensor | None) -> Tensor:
        # Inputs are unsigned, because signed inputs can dispatch to a reference kernel that is 1,000 times slower.
        activations = quantized.to(torch.uint8), scale, zero_point
        weights = self.weight, self.scales, self.zero_points
        return torch.ops.onednn.qlinear_pointwise(*activations, *weights, bias, 1.0, 0, torch.float32, "none", [], "")

    def apply_normalized(self, tokens: Tensor, inverse_std: Tensor) -> Tensor:
        scale = _CLIP_RANGE / _ZERO_POINT
        quantized = (tokens * (inverse_std / scale)).add_(_ZERO_POINT + 0.5).clamp_(0, 255)
        outputs = self._apply_linear(quantized, scale, _ZERO_POINT, self.bias)
        outputs[:, :1] = self.fp32_layer.apply_normalized(tokens[:, :1], inverse_std[:, :1])
        return outputs

    def add_residual(self, tokens: Tensor, inputs: Tensor) -> None:
        """Add the output for `inputs` to `tokens`, with per-token min-max quantization. Overwrites `inputs`."""
        class_token = tokens[:, :1].clone()
        self.fp32_layer.add_residual(class_token, inputs[:, :1])
        minimum = inputs.amin(-1, keepdim=True)
        scale = (inputs.amax(-1, keepdim=True) - minimum).clamp_(min=1e-20) / 255
        product = self._apply_linear(inputs.sub_(minimum - scale / 2).mul_(1 / scale), 1.0, 0, None)
        tokens.add_(product.mul_(scale)).add_(minimum * self.row_sums).add_(self.bias)
        tokens[:, :1] = class_token
