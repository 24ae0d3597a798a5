"""Nearest neighbors by inner product, and label propagation on the mutual kNN graph."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fdd_cli.config.components import GraphConfig
from fdd_cli.runtime.device import DeviceContext

#: A graph holds at most this many images, which keeps the cost linear in the size of the target.
MAX_GRAPH_SIZE = 4096


def find_nearest(queries: Tensor, points: Tensor | None, count: int) -> tuple[Tensor, Tensor]:
    """Return the similarities and indices (N, k) of the `count` nearest `points` (M, D) to `queries` (N, D).

    If `points` is None, the queries are searched, and each one's similarity to itself counts as −1.
    """
    similarities = (queries @ queries.T).fill_diagonal_(-1) if points is None else queries @ points.T
    return similarities.topk(min(count, similarities.shape[1]))


class KnnGraph:
    """The mutual kNN graph of `features` (N, D). One-sided edges would let large classes absorb small ones."""

    def __init__(self, features: Tensor, config: GraphConfig, device_context: DeviceContext) -> None:
        self.config = config
        directions = F.normalize(features - features.mean(0)).to(device_context.device, device_context.dtype)
        similarities, nearest = (tensor.cpu() for tensor in find_nearest(directions, None, config.neighbours))
        similarities, nodes = similarities.float(), torch.arange(len(features))
        is_mutual = (nearest[nearest] == nodes[:, None, None]).any(2)
        scale = similarities[:, 0].median().clamp(min=0.01)
        edges = (similarities.clamp(min=0) / scale) ** config.link_sharpness * is_mutual
        self.indices = torch.cat([nearest, nodes[:, None]], 1)
        self.weights = F.normalize(F.pad(edges, (0, 1), value=config.self_link), p=1)

    def propagate(self, values: Tensor) -> Tensor:
        """Apply label propagation (Zhou et al. 2004) to `values` (N, K)."""
        propagated, alpha = values, self.config.propagation
        for _ in range(self.config.propagation_rounds):
            average = F.embedding_bag(self.indices, propagated, per_sample_weights=self.weights, mode="sum")
            propagated = alpha * average + (1 - alpha) * values
        return propagated

    def refine_probabilities(self, probabilities: Tensor) -> Tensor:
        """Return pseudo-labels (N, K): the propagated `probabilities`, sharpened by squaring."""
        return F.normalize(self.propagate(probabilities) ** 2, p=1)
