"""Token merging, which reduces the token count of a transformer's later blocks. Each image is merged independently.

As in ToMe (Bolya et al. 2023), a merged token is the mean of its members and gets proportional attention. Here a token
is retained if the class token attends to it and no token with more attention is similar to it, so a small distinctive
patch is retained in preference to background.
"""

import torch
from torch import Tensor

#: DINOv2-S merges from 257 tokens to MERGED_TOKEN_COUNT in this block. An earlier or later block loses more accuracy
#: for the same speedup.
MERGING_BLOCK, MERGED_TOKEN_COUNT = 6, 193


def merge_tokens(tokens: Tensor, attention: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Merge `tokens` (N, L, D). Return the tokens (N, count, D) and the number of patches in each (N, count).

    `attention` (N, L) is the attention of the class token, which is at index 0 and is never merged.
    """
    directions = torch.nn.functional.normalize(tokens[:, 1:], dim=-1)
    distances = 1 - directions @ directions.mT
    weights = attention[:, 1:].sqrt()
    # Compare ranks, not weights, so that only one of two identical tokens counts as distinct.
    weight_ranks = weights.argsort(stable=True).argsort()
    distinctness = distances.where(weight_ranks[:, None] > weight_ranks[:, :, None], 2).amin(2)
    retained = (distinctness * weights).topk(count - 1).indices
    assignments = distances.gather(2, retained[:, None].expand(-1, distances.shape[1], -1)).argmin(2)
    # Assign each retained token to itself: an identical retained token could otherwise leave its group empty.
    assignments.scatter_(1, retained, torch.arange(count - 1).expand_as(retained))
    offsets = count * torch.arange(len(tokens))[:, None]
    output_indices = torch.cat([offsets, offsets + 1 + assignments], 1).flatten()
    sizes = output_indices.bincount().to(tokens.dtype)
    sums = tokens.new_zeros(len(sizes), tokens.shape[2]).index_add_(0, output_indices, tokens.flatten(0, 1))
    return (sums / sizes[:, None]).unflatten(0, (-1, count)), sizes.view(-1, count)
