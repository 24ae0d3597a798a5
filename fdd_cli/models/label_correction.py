"""The part of a model that applies representative labels. Rows are independent of their batch."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fdd_cli.models.fitted_module import FittedModule
from fdd_cli.models.heads import standardize

#: The residuals may reduce a class's probability to this fraction, and never to zero.
_MIN_PROBABILITY_RATIO = 0.01


def rbf_kernel(first: Tensor, second: Tensor, gamma: Tensor | float) -> Tensor:
    """Return the Gaussian kernel (N, M) between the unit vectors `first` (N, D) and `second` (M, D)."""
    return torch.exp(gamma * (first @ second.T - 1))


class LabelCorrection(FittedModule):
    """Interpolates between the ensemble and an LDA fitted to the target, and adds a kernel regression of residuals."""

    ensemble_weight: Tensor
    #: The LDA. Its outputs are the source's classes, then added classes, then the unknown class if it has labels.
    weight: Tensor
    bias: Tensor
    #: The map from standardized features to unit vectors. Shapes (D,) and (D, D).
    center: Tensor
    whitening: Tensor
    kernel_gamma: Tensor
    #: The labelled images' unit vectors (L, D), and their kernel regression coefficients (L, outputs).
    support_points: Tensor
    residuals: Tensor

    def __init__(self, widths: list[int], class_count: int, state: dict[str, Tensor]) -> None:
        super().__init__(widths, state)
        self.class_count = class_count

    def interpolate(self, standardized: Tensor, probabilities: Tensor) -> Tensor:
        """Return the weighted mean (N, outputs) of the LDA's and the ensemble's `probabilities`."""
        lda = F.linear(standardized, self.weight, self.bias).softmax(1)
        return lda + self.ensemble_weight * (F.pad(probabilities, (0, lda.shape[1] - probabilities.shape[1])) - lda)

    def forward(self, features: Tensor, probabilities: Tensor) -> Tensor:
        """Return probabilities (N, class_count) that sum to 1 minus the probability of the unknown class."""
        standardized = standardize(features, self.widths)
        base = self.interpolate(standardized, probabilities)
        directions = F.normalize((standardized - self.center) @ self.whitening)
        corrected = base + rbf_kernel(directions, self.support_points, self.kernel_gamma) @ self.residuals
        return F.normalize(torch.maximum(corrected, _MIN_PROBABILITY_RATIO * base), p=1)[:, : self.class_count]
