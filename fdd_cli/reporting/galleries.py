"""Select the images that a page shows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import NamedTuple

import numpy as np
from torch import Tensor
from torch.nn import functional as F

from fdd_cli.data.dataset import Sample
from fdd_cli.features.inference import Predictions
from fdd_cli.numerics.statistics import compute_class_means
from fdd_cli.reporting.thumbnails import THUMBNAIL_SIZE, encode_thumbnails

#: Above this novelty, an image is more likely to be of an unknown class than of a known one.
_NOVELTY_THRESHOLD = 0.5
_MIN_CLUSTERED_FRACTION = 0.1
_MAX_CLUSTERED_IMAGES, _MAX_CLUSTERS, _TARGET_CLUSTER_SIZE = 1000, 8, 12


class Thumbnail(NamedTuple):
    """One thumbnail on a page, with the model's prediction."""

    url: str
    path: str
    name: str
    label: str
    confidence: float
    novelty: float
    #: The evaluation label, or None if the image has none.
    true_label: str | None


@dataclass(frozen=True)
class PredictedImages:
    """N images in random order, with a run's predictions. Its methods identify an image by its row index."""

    samples: Sequence[Sample]
    predictions: Predictions
    #: The predicted class names.
    labels: Sequence[str]
    #: The top-k class indices of each image.
    top_classes: Sequence[list[int]]
    #: The evaluation labels, as class names and as indices.
    true_labels: Sequence[str | None]
    true_indices: np.ndarray
    #: The features before adaptation, of shape (N, D).
    features: Tensor
    threads: int

    def make_thumbnails(self, rows: Sequence[int] | np.ndarray, size: int = THUMBNAIL_SIZE) -> list[Thumbnail]:
        urls = encode_thumbnails([self.samples[row] for row in rows], self.threads, size)
        return [self._make_thumbnail(row, url) for row, url in zip(rows, urls, strict=True)]

    def _make_thumbnail(self, row: int, url: str) -> Thumbnail:
        path, confidence, novelty = self.samples[row].path, self.predictions.confidence, self.predictions.novelty
        scores = float(confidence[row]), float(novelty[row])
        return Thumbnail(url, path, PurePath(path).name, self.labels[row], *scores, self.true_labels[row])

    def rank_by_confidence(self) -> np.ndarray:
        """Return all rows in ascending order of confidence."""
        return self.predictions.confidence.argsort(kind="stable")

    def rank_by_novelty(self) -> np.ndarray:
        """Return all rows in descending order of novelty."""
        return (-self.predictions.novelty).argsort(kind="stable")

    def rank_errors(self) -> list[int]:
        """Return the misclassified rows in descending order of confidence."""
        return [row for row in self.rank_by_confidence()[::-1] if self.true_labels[row] not in (None, self.labels[row])]

    def group_by_label(self) -> dict[str, list[int]]:
        """Return the rows of each predicted class, in descending order of confidence."""
        rows: dict[str, list[int]] = {}
        for row in self.rank_by_confidence()[::-1].tolist():
            rows.setdefault(self.labels[row], []).append(row)
        return rows

    @property
    def is_novel(self) -> np.ndarray:
        return self.predictions.is_rejected | (self.predictions.novelty > _NOVELTY_THRESHOLD)

    def cluster_novel(self) -> list[np.ndarray]:
        """Cluster the most novel images with Ward linkage, and return the rows of each cluster.

        Clusters are in descending order of size, and rows in descending order of similarity to their centroid.
        """
        from scipy.cluster.hierarchy import fcluster, linkage

        # Novelty ranks better than it is calibrated, so a minimum fraction is clustered however low the scores are.
        count = max(self.is_novel.sum(), _MIN_CLUSTERED_FRACTION * len(self.samples))
        rows = np.sort(self.rank_by_novelty()[: round(count)])[:_MAX_CLUSTERED_IMAGES]
        if len(rows) < 2:
            return [rows] if len(rows) else []
        points = F.normalize(self.features[rows] - self.features.mean(0)).numpy()
        cluster_count = min(_MAX_CLUSTERS, 1 + len(rows) // _TARGET_CLUSTER_SIZE)
        cluster_ids = fcluster(linkage(points, "ward"), cluster_count, "maxclust")
        masks = (cluster_ids == cluster_id for cluster_id, _ in Counter(cluster_ids.tolist()).most_common())
        return [rows[mask][np.argsort(-points[mask] @ points[mask].mean(0))] for mask in masks]


def sample_evenly[T](items: Sequence[T], count: int) -> list[T]:
    """Return up to `count` evenly spaced items, including the first and last.

    If `count` is 1, return the middle one.
    """
    if count == 1:
        return list(items[len(items) // 2 :][:1])
    return [items[i] for i in np.linspace(0, len(items) - 1, min(count, len(items))).round().astype(int)]


def rank_by_centroid_distance(features: Tensor, labels: Tensor, class_count: int) -> list[list[int]]:
    """Return the rows of each class in ascending order of distance to its mean. `features` is (N, D), `labels` (N,)."""
    distances = (features - compute_class_means(features, labels, class_count)[labels]).norm(dim=1)
    rows: list[list[int]] = [[] for _ in range(class_count)]
    order = distances.argsort(stable=True)
    for row, label in zip(order.tolist(), labels[order].tolist(), strict=True):
        rows[label].append(row)
    return rows


def group_disagreements(first: PredictedImages, second: PredictedImages) -> list[tuple[tuple[str, str], list[int]]]:
    """Group the rows whose predictions differ by (first label, second label), in descending order of group size."""
    rows: dict[tuple[str, str], list[int]] = {}
    for row, pair in enumerate(zip(first.labels, second.labels, strict=True)):
        if pair[0] != pair[1]:
            rows.setdefault(pair, []).append(row)
    return sorted(rows.items(), key=lambda item: -len(item[1]))
