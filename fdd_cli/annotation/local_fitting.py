"""Fitting the local correction for user-selected labels, which say nothing about the class prior or their cluster."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fdd_cli.annotation.embedding import WhitenedEmbedding
from fdd_cli.models.local_correction import LocalCorrection
from fdd_cli.numerics.neighbors import MAX_GRAPH_SIZE, find_nearest
from fdd_cli.numerics.statistics import compute_class_means, select_across_classes

MAX_SUPPORT_POINTS = 4096
#: A label reaches at most this fraction of the target, which bounds the harm that one label can do.
_NEIGHBORHOOD_FRACTION = 0.01
_MIN_RADIUS = 1e-3
#: A class that the base model cannot predict generalises from the mean of this many similar examples.
_PROTOTYPE_SIZE = 3


def fit_local_correction(
    embedding: WhitenedEmbedding,
    probabilities: Tensor,
    indices: Tensor,
    labels: Tensor,
    is_new_class: Tensor,
    widths: list[int],
    class_count: int,
) -> LocalCorrection:
    """Fit the correction for the labelled `indices` (L,) of `embedding`, whose images are in random order.

    `probabilities` (N, classes) are the base model's. `is_new_class` (L,) marks the labels that it cannot predict.
    """
    selected = select_across_classes(labels, MAX_SUPPORT_POINTS)
    support_points, labels = embedding.directions[indices[selected]], labels[selected]
    reference = embedding.directions[:MAX_GRAPH_SIZE]
    # The nearest reference image is usually the support point itself.
    neighbor_count = 1 + max(2, int(_NEIGHBORHOOD_FRACTION * len(reference)))
    radii = 1 - find_nearest(support_points, reference, neighbor_count)[0][:, -1]

    has_prototype = is_new_class[selected] & (labels.bincount()[labels] >= _PROTOTYPE_SIZE)
    examples, example_labels = support_points[has_prototype], labels[has_prototype]
    similarities = (examples @ examples.T).masked_fill(example_labels[:, None] != example_labels, -torch.inf)
    nearest = similarities.topk(min(_PROTOTYPE_SIZE, len(examples))).indices
    state = {
        "center": embedding.center,
        "whitening": embedding.whitening,
        "support_points": support_points,
        "radii": radii.clamp(min=_MIN_RADIUS),
        "prototypes": F.normalize(examples[nearest].sum(1)),
        "centroids": F.normalize(compute_class_means(embedding.directions, probabilities)),
        "labels": torch.cat([labels, example_labels]),
    }
    return LocalCorrection(widths, class_count, state)
