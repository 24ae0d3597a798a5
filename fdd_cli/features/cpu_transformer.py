"""The blocks of a standard vision transformer, restructured for fast inference on x86 CPUs.

LayerNorm is invariant to a token's mean and commutes with rotations. So tokens are kept centered, the weights of each
LayerNorm and LayerScale are folded into the adjacent linear layer, and for int8 the tokens are multiplied by a fixed
orthogonal matrix. The rotation spreads outlier channels over all channels (QuaRot, Ashkboos et al. 2024), and needs no
calibration images.
"""

from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fdd_cli.features.cpu_layers import FloatLinear, Int8Linear
from fdd_cli.features.token_merging import MERGED_TOKEN_COUNT, MERGING_BLOCK, merge_tokens


def is_standard_vit(network: Any) -> bool:
    """Return whether `network` is a timm VisionTransformer with exactly the layers that `_FusedBlock` implements."""
    from timm.layers import Attention, LayerNorm, LayerScale, Mlp
    from timm.models.vision_transformer import Block, VisionTransformer

    def is_standard_block(block: Any) -> bool:
        if (type(block), type(getattr(block, "attn", 0)), type(getattr(block, "mlp", 0))) != (Block, Attention, Mlp):
            return False
        types = {name: type(module) for name, module in block.named_modules() if [*module.parameters(recurse=False)]}
        linear = dict.fromkeys(["attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2"], nn.Linear)
        expected = linear | dict.fromkeys(["norm1", "norm2"], type(network.norm))
        optional_norms = (block.attn.q_norm, block.attn.k_norm, block.attn.norm, block.mlp.norm)
        return types in (expected, expected | {"ls1": LayerScale, "ls2": LayerScale}) and all(
            isinstance(norm, nn.Identity) for norm in optional_norms
        )

    return (
        type(network) is VisionTransformer
        and type(network.norm) in (nn.LayerNorm, LayerNorm)
        and all(map(is_standard_block, network.blocks))
    )


class _FusedBlock:
    def __init__(self, block: Any, rotation: Tensor | None, dtype: torch.dtype) -> None:
        layer = Int8Linear if dtype == torch.int8 else partial(FloatLinear, dtype=dtype)

        def fold_norm(norm: Any, linear: Any) -> FloatLinear | Int8Linear:
            weight = linear.weight * norm.weight
            return layer(
                _rotate(weight, rotation), linear(torch.zeros_like(norm.weight) if norm.bias is None else norm.bias)
            )

        def fold_layer_scale(linear: Any, scale: nn.Module) -> FloatLinear | Int8Linear:
            bias = linear(torch.zeros(linear.in_features))
            weight, bias = (_rotate(_center(scale(part.clone())), rotation) for part in (linear.weight.T, bias))
            return layer(weight.T, bias)

        self.qkv, self.projection = fold_norm(block.norm1, block.attn.qkv), fold_layer_scale(block.attn.proj, block.ls1)
        self.fc1, self.fc2 = fold_norm(block.norm2, block.mlp.fc1), fold_layer_scale(block.mlp.fc2, block.ls2)
        self.head_count, self.activation, self.eps = block.attn.num_heads, block.mlp.act, block.norm1.eps

    def _compute_inverse_std(self, tokens: Tensor) -> Tensor:
        norms = torch.linalg.vector_norm(tokens, dim=-1, keepdim=True)
        return (norms * norms / tokens.shape[-1] + self.eps).rsqrt()

    def __call__(self, tokens: Tensor, sizes: Tensor | None, token_count: int) -> tuple[Tensor, Tensor | None]:
        """Apply the block to `tokens` (N, L, D), which may be overwritten, and reduce them to `token_count` tokens.

        Return the tokens (N, token_count, D) and the number of patches in each (N, token_count), which is None until
        tokens are merged.
        """
        packed_qkv = self.qkv.apply_normalized(tokens, self._compute_inverse_std(tokens))
        queries, keys, values = packed_qkv.unflatten(2, (3, self.head_count, -1)).permute(2, 0, 3, 1, 4)
        bias = None if sizes is None else sizes.log()[:, None, None]
        if token_count == 1:
            tokens, queries = tokens[:, :1].contiguous(), queries[:, :, :1]
        self.projection.add_residual(tokens, _attend(queries, keys, values, bias).transpose(1, 2).flatten(2))
        if token_count < tokens.shape[1]:
            attention = ((queries[:, :, :1] @ keys.mT).float() * keys.shape[-1] ** -0.5).softmax(-1).mean((1, 2))
            tokens, sizes = merge_tokens(tokens, attention, token_count)
        hidden = self.activation(self.fc1.apply_normalized(tokens, self._compute_inverse_std(tokens)))
        self.fc2.add_residual(tokens, hidden)
        return tokens, sizes


def _center(vectors: Tensor) -> Tensor:
    return vectors - vectors.mean(-1, keepdim=True)


def _rotate(vectors: Tensor, rotation: Tensor | None) -> Tensor:
    return vectors if rotation is None else vectors @ rotation


def _attend(queries: Tensor, keys: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
    """Return scaled dot-product attention (N, heads, L_q, D_head), with the optional additive `bias` (N, 1, 1, L)."""
    if queries.dtype == torch.float32:
        return F.scaled_dot_product_attention(queries, keys, values, bias)
    # torch's fused kernel does not benefit from AVX-512 bf16. Looping over images keeps the scores in the CPU cache.
    # Centering the keys leaves the softmax unchanged, and keeps the scores small enough for bf16.
    queries, keys = queries * queries.shape[-1] ** -0.5, keys - keys.mean(2, keepdim=True)
    scores = (query @ key.mT for query, key in zip(queries, keys, strict=True))
    if bias is not None:
        scores = (score.add_(offset) for score, offset in zip(scores, bias.to(keys.dtype), strict=True))
    return torch.stack([score.softmax(-1) @ value for score, value in zip(scores, values, strict=True)])


class CpuBlocks(nn.Module):
    """Replaces `network.blocks`. The output differs only in each token's mean, which the final LayerNorm removes."""

    @torch.no_grad()
    def __init__(self, network: Any, dtype: torch.dtype, use_token_merging: bool) -> None:
        super().__init__()
        self.rotation = None
        if dtype == torch.int8:
            noise = torch.randn(network.embed_dim, network.embed_dim, generator=torch.Generator().manual_seed(0))
            self.rotation = torch.linalg.qr(noise).Q
        self.blocks = [_FusedBlock(block, self.rotation, dtype) for block in network.blocks]
        #: The output token count, by block index, of each block that reduces it.
        self.token_counts = {MERGING_BLOCK: MERGED_TOKEN_COUNT} if use_token_merging else {}
        if network.global_pool == "token" and network.attn_pool is None:
            self.token_counts[len(self.blocks) - 1] = 1

    def forward(self, embedded: Tensor) -> Tensor:
        tokens, sizes = _rotate(_center(embedded.float()), self.rotation), None
        for index, block in enumerate(self.blocks):
            tokens, sizes = block(tokens, sizes, self.token_counts.get(index, tokens.shape[1]))
        return (tokens if self.rotation is None else tokens @ self.rotation.T).to(embedded.dtype)
