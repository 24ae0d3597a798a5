"""Class similarities and in-distribution scores from prototypes and nearest neighbors. No trained head is involved."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from fdd_cli.models.fitted_module import FittedModule
from fdd_cli.numerics.neighbors import find_nearest
from fdd_cli.numerics.statistics import compute_class_means, compute_whitening, shrink_covariance

_MAX_DIM, _SHRINKAGE = 512, 4.0
_MAX_TARGET_BANK_SIZE = 4096
#: The classes share this many source rows evenly, so that the cost does not grow with their number.
_MAX_SOURCE_BANK_SIZE = 8192
_CLASS_NEIGHBOR_COUNT, _TARGET_NEIGHBOR_COUNT = 3, 10
_SMOOTHING_HOPS, _WEIGHT_EXPONENT = 4, 2
#: A bank image within this cosine distance is the query itself, which must not count twice.
_SELF_MATCH_DISTANCE = 0.02
#: An image of an unknown class is about as similar to its second class as to its first.
_SECOND_CLASS_WEIGHT = 0.75
_CHUNK_SIZE = 1024


class KnnResult(NamedTuple):
    #: The mean cosine to each class's prototype and to its nearest images. Shape (N, K).
    class_similarities: Tensor
    #: Rows of the target bank and their weights, both (N, k). The query's own weight is the remainder to 1.
    neighbors: Tensor
    weights: Tensor

    @property
    def margin(self) -> Tensor:
        first, second = self.class_similarities.topk(2).values.unbind(1)
        return first - _SECOND_CLASS_WEIGHT * second

    def pool(self, values: Tensor, neighbor_values: Tensor) -> Tensor:
        """Return the weighted mean (N,) of the queries' `values` (N,) and their `neighbor_values` (N, k)."""
        return values + (self.weights * (neighbor_values - values[:, None])).sum(1)


class PrototypeKnnScorer(FittedModule):
    """Compares standardized features with banks of both domains, each centered on its mean and whitened alike."""

    center: Tensor
    whitening: Tensor
    max_norm: Tensor
    source: Tensor
    class_rows: Tensor
    prototypes: Tensor
    target: Tensor
    median_similarity: Tensor
    #: The smoothed margin of each row of the target bank, and the 90th percentile of the bank's scores.
    margins: Tensor
    reference_margin: Tensor

    @classmethod
    def fit(cls, source: Tensor, labels: Tensor, class_count: int, target: Tensor) -> "PrototypeKnnScorer":
        """Build the banks from `source` (N, D) with `labels` (N,), and from `target` (M, D), both in random order."""
        center = target.mean(0)
        source, target = source - source.mean(0), target[:_MAX_TARGET_BANK_SIZE] - center
        covariance = (source.T @ source / len(source) + target.T @ target / len(target)) / 2
        whitening = compute_whitening(shrink_covariance(covariance, _SHRINKAGE), _MAX_DIM)
        source, target = source @ whitening, target @ whitening
        max_norm = torch.cat([source, target]).norm(dim=1).quantile(0.99).clamp(min=1e-6)
        source, target = _normalize(source, max_norm), _normalize(target, max_norm)
        state = {"center": center, "whitening": whitening, "max_norm": max_norm}
        state |= {"source": source.half(), "target": target.half(), "class_rows": _index_classes(labels, class_count)}
        state["prototypes"] = F.normalize(compute_class_means(source, labels, class_count))
        state["median_similarity"] = find_nearest(target, None, 1)[0].median().clamp(min=0.01)
        scorer = cls([], state)
        bank = scorer.query_bank()
        margins = bank.margin
        for _ in range(_SMOOTHING_HOPS - 1):
            margins = bank.pool(margins, margins[bank.neighbors])
        scorer.register_buffer("margins", margins)
        scorer.register_buffer("reference_margin", scorer.score_in_distribution(bank).quantile(0.9).clamp(min=1e-3))
        return scorer

    def forward(self, features: Tensor) -> KnnResult:
        return self._search(_normalize((features - self.center) @ self.whitening, self.max_norm))

    def query(self, features: Tensor) -> KnnResult:
        """Apply `forward` to `features` (N, D) in chunks, which bounds the memory."""
        return KnnResult(*map(torch.cat, zip(*map(self, features.split(_CHUNK_SIZE)), strict=True)))

    def query_bank(self) -> KnnResult:
        return KnnResult(*map(torch.cat, zip(*map(self._search, self.target.float().split(_CHUNK_SIZE)), strict=True)))

    def score_in_distribution(self, result: KnnResult) -> Tensor:
        """Return the margin (N,), smoothed over several hops of neighbors because unknown classes form clusters."""
        return result.pool(result.margin, self.margins[result.neighbors])

    def _search(self, directions: Tensor) -> KnnResult:
        to_source = F.pad(directions @ self.source.float().T, (0, 1), value=-1.0)
        by_class = to_source.index_select(1, self.class_rows.flatten()).unflatten(1, self.class_rows.shape)
        class_similarities = (by_class.topk(_CLASS_NEIGHBOR_COUNT).values.mean(2) + directions @ self.prototypes.T) / 2
        similarities, neighbors = find_nearest(directions, self.target.float(), _TARGET_NEIGHBOR_COUNT)
        # Distant neighbors get little weight, so that an outlier of the target is scored on its own.
        weights = (similarities / self.median_similarity).clamp(0, 1) ** _WEIGHT_EXPONENT
        weights = weights * ((1 - similarities) / _SELF_MATCH_DISTANCE).clamp(0, 1)
        return KnnResult(class_similarities, neighbors, weights / (1 + weights.sum(1, keepdim=True)))


def _normalize(whitened: Tensor, max_norm: Tensor) -> Tensor:
    """Return unit vectors, scaled down where the norm exceeds `max_norm`, so that outliers are similar to nothing."""
    norm = whitened.square().sum(1, keepdim=True).sqrt().clamp(min=1e-6)
    return whitened / norm * (max_norm / norm).clamp(max=1) ** 4


def _index_classes(labels: Tensor, class_count: int) -> Tensor:
    """Return each class's rows of the source bank, padded with the index `len(labels)`. Shape (K, rows per class)."""
    row_count = max(_CLASS_NEIGHBOR_COUNT, min(int(labels.bincount().max()), _MAX_SOURCE_BANK_SIZE // class_count))
    class_rows = torch.full((class_count, row_count), len(labels))
    for label in labels.unique():
        rows = (labels == label).nonzero()[:row_count, 0]
        rows = rows.repeat(_CLASS_NEIGHBOR_COUNT)[: max(len(rows), _CLASS_NEIGHBOR_COUNT)]
        class_rows[label, : len(rows)] = rows
    return class_rows
