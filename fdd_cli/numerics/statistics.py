"""Class means, covariance, whitening and temperature scaling."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from torch import Tensor


def compute_class_means(features: Tensor, labels: Tensor, class_count: int = 0) -> Tensor:
    """Return the means (K, D) of `features` (N, D) by class. An empty class has a zero mean.

    `labels` are either indices (N,) below `class_count`, or soft weights (N, K).
    """
    if labels.ndim == 2:
        return labels.T @ features / labels.sum(0).clamp(min=1e-6)[:, None]
    totals = features.new_zeros(class_count, features.shape[1]).index_add_(0, labels, features)
    return totals / labels.bincount(minlength=class_count).clamp(min=1)[:, None]


def compute_centroid_similarity(source_means: Tensor, target: Tensor, predicted: Tensor) -> float:
    """Return the cosine between the domains' centered class means, weighted by the predicted class prior."""
    prior = predicted.bincount(minlength=len(source_means)) / len(predicted)
    a, b = (means - prior @ means for means in (source_means, compute_class_means(target, predicted, len(prior))))
    product, norm_a, norm_b = (prior @ (x * y).sum(1) for x, y in ((a, b), (a, a), (b, b)))
    return float(product / (norm_a * norm_b).sqrt().clamp(min=1e-9))


def compute_covariance(rows: Tensor) -> Tensor:
    """Return the maximum-likelihood covariance (D, D) of `rows` (N, D)."""
    centered = rows - rows.mean(0)
    return centered.T @ centered / len(rows)


def shrink_covariance(covariance: Tensor, shrinkage: float, floor: Tensor | float = 1e-12) -> Tensor:
    """Add `shrinkage` times the mean variance, and `floor`, to the diagonal of `covariance` (D, D)."""
    return covariance + (shrinkage * covariance.diagonal().mean() + floor) * torch.eye(len(covariance))


def compute_whitening(covariance: Tensor, max_dim: int | None = None) -> Tensor:
    """Return the PCA whitening matrix (D, min(D, max_dim)) of `covariance`, with the principal component last."""
    variances, axes = torch.linalg.eigh(covariance.double())
    return (axes * variances.clamp(min=1e-12).rsqrt())[:, -(max_dim or len(axes)) :].float().contiguous()


def fit_inverse_temperature(
    scores: Tensor, grid: Iterable[Tensor | float], compute_loss: Callable[[Tensor], Tensor]
) -> tuple[float, float]:
    """Return the value t of `grid` that minimizes `compute_loss(t * scores)`, and that loss."""
    return min(((float(t), float(compute_loss(t * scores))) for t in grid), key=lambda pair: pair[1])


def rank_within_class(labels: np.ndarray) -> np.ndarray:
    """Return each sample's 0-based index among the samples of its class. Shape (N,)."""
    order = np.argsort(labels, kind="stable")
    ranks = np.empty(len(labels), np.int64)
    ranks[order] = np.arange(len(labels)) - np.searchsorted(labels[order], labels[order])
    return ranks


def select_across_classes(labels: Tensor, max_count: int) -> Tensor:
    """Return the indices of up to `max_count` labels, taken from the classes in round-robin order."""
    return torch.from_numpy(rank_within_class(labels.numpy())).argsort(stable=True)[:max_count]
