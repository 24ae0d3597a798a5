"""The embedding in which images are compared, for selecting images to label and for propagating their labels."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from fdd_cli.config.components import AnnotationConfig
from fdd_cli.numerics.lda import SharedCovarianceLDA
from fdd_cli.numerics.neighbors import MAX_GRAPH_SIZE, KnnGraph
from fdd_cli.numerics.statistics import compute_class_means, compute_covariance, compute_whitening, shrink_covariance
from fdd_cli.runtime.device import DeviceContext

#: Kernel methods use at most this many labels, since their cost is cubic.
MAX_KERNEL_SIZE = 1024


class WhitenedEmbedding(NamedTuple):
    center: Tensor
    #: Whitens the within-class covariance. Shape (D, D).
    whitening: Tensor
    #: The whitened unit vectors (N, D), and the same after propagation on the kNN graph, which contracts clusters.
    directions: Tensor
    smoothed: Tensor


def fit_embedding(
    target: Tensor, probabilities: Tensor, source: SharedCovarianceLDA, config: AnnotationConfig, context: DeviceContext
) -> WhitenedEmbedding:
    """Embed the standardized `target` (N, D), which is in random order and has the predicted `probabilities`."""
    residuals = target - probabilities @ compute_class_means(target, probabilities)
    covariance = shrink_covariance(source.covariance + compute_covariance(residuals), config.label_shrinkage, 1e-9)
    center, whitening = target.mean(0), compute_whitening(covariance)
    directions = F.normalize((target - center) @ whitening)
    blocks = directions.tensor_split(math.ceil(len(target) / (MAX_GRAPH_SIZE + MAX_KERNEL_SIZE)))
    smoothed = torch.cat([KnnGraph(block, config.lda.graph, context).propagate(block) for block in blocks])
    return WhitenedEmbedding(center, whitening, directions, F.normalize(smoothed))
