"""The part of a model that applies user-selected labels near their images. Rows are independent of their batch."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fdd_cli.models.fitted_module import FittedModule
from fdd_cli.models.heads import standardize

#: A label never takes all of the probability, so that logarithms stay finite and novelty stays below 1.
MAX_WEIGHT = 0.95
#: A prototype's weight rises from 0 to 1 over this range of its cosine margin over the nearest class centroid.
_MARGIN_RANGE = 0.1


class LocalCorrection(FittedModule):
    """Interpolates between a model's probabilities and the label of the one support point with the largest weight.

    Weights have compact support and are never summed, so many labels of one class cannot shift the class prior.
    """

    #: The map from standardised features to unit vectors. Shapes (D,) and (D, D).
    center: Tensor
    whitening: Tensor
    #: Labelled images, and the cosine distance at which each one's weight reaches 0. Shapes (S, D) and (S,).
    support_points: Tensor
    radii: Tensor
    #: Mean directions of examples of classes that the base model cannot predict. Shape (P, D), where P may be 0.
    prototypes: Tensor
    #: Mean directions of the base model's predicted classes, which the prototypes compete with. Shape (C, D).
    centroids: Tensor
    #: The output index of each support point and prototype. The unknown class comes last. Shape (S + P,).
    labels: Tensor

    def __init__(self, widths: list[int], class_count: int, state: dict[str, Tensor]) -> None:
        super().__init__(widths, state)
        self.class_count = class_count

    def forward(self, features: Tensor, probabilities: Tensor) -> tuple[Tensor, Tensor]:
        """Return the corrected probabilities (N, class_count), and the weight (N, 1) of the unknown class."""
        directions = F.normalize((standardize(features, self.widths) - self.center) @ self.whitening)
        weights = 1 - (1 - directions @ self.support_points.T) / self.radii
        if len(self.prototypes):
            margins = directions @ self.prototypes.T - (directions @ self.centroids.T).amax(1, keepdim=True)
            weights = torch.cat([weights, 0.5 + margins / _MARGIN_RANGE], 1)
        weight, index = weights.clamp(max=1).max(1, keepdim=True)
        weight, label = MAX_WEIGHT * weight.clamp(min=0), self.labels[index]
        unknown_weight = weight * (label == self.class_count)
        is_label = torch.arange(self.class_count, device=label.device) == label
        return (1 - weight + unknown_weight) * probabilities + weight * is_label, unknown_weight
