"""Linear discriminant analysis (LDA) with a shrunk covariance."""

from functools import cached_property

import torch
from torch import Tensor, nn

from fdd_cli.config.components import LdaConfig
from fdd_cli.numerics.statistics import compute_class_means, compute_covariance, compute_whitening, shrink_covariance


def build_linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    """Return a frozen linear layer with `weight` (K, D) and `bias` (K,), without using the random generator."""
    with torch.random.fork_rng(devices=[]):  # The meta device would import a second's worth of torch.
        linear = nn.Linear(weight.shape[1], len(weight))
    linear.load_state_dict({"weight": weight, "bias": bias})
    return linear.requires_grad_(False)


def _project_onto_simplex(vector: Tensor) -> Tensor:
    ordered = vector.sort(descending=True).values
    excess = (ordered.cumsum(0) - 1) / torch.arange(1, len(vector) + 1)
    return (vector - excess[(ordered > excess).sum() - 1]).clamp(min=0)


class SharedCovarianceLDA:
    """Gaussian classes with one covariance, fitted to standardized `features` (N, D) and `labels` (N,)."""

    def __init__(self, features: Tensor, labels: Tensor, class_prior: Tensor, config: LdaConfig) -> None:
        self.config, self.sample_count, self.class_prior = config, len(features), class_prior
        self.means = compute_class_means(features, labels, len(class_prior))
        self.covariance = compute_covariance(features - self.means[labels])
        self.uniform_prior = torch.full_like(class_prior, 1 / len(class_prior))

    def _shrink(self, covariance: Tensor) -> Tensor:
        # With one image in each class, the covariance is zero.
        return shrink_covariance(covariance, self.config.shrinkage, 1e-6 * self.means.square().mean() + 1e-12)

    @cached_property
    def whitening(self) -> Tensor:
        return compute_whitening(self._shrink(self.covariance))

    def estimate_sampling_noise(self, target: Tensor) -> Tensor:
        """Return the expected squared Mahalanobis distance between the domains' means if there is no shift."""
        variance = ((target - target.mean(0)) @ self.whitening).square().sum(1).mean()
        return variance * (1 / len(target) + 1 / self.sample_count)

    def compute_shift_score(self, target: Tensor) -> float:
        """Measure the covariate shift of `target` (M, D) that label shift cannot explain.

        The score is the squared Mahalanobis distance from the target's mean to the convex hull of the class means,
        divided by the variance of those means. Far above 1, the predicted class prior is uninformative.
        """
        center = self.means.mean(0)
        means, target_mean = (self.means - center) @ self.whitening, (target.mean(0) - center) @ self.whitening
        step_size, prior = 1 / torch.linalg.eigvalsh(means.T @ means)[-1].clamp(min=1e-12), self.uniform_prior
        for _ in range(100):
            prior = _project_onto_simplex(prior - step_size * (means @ (prior @ means - target_mean)))
        distance = (prior @ means - target_mean).square().sum() - self.estimate_sampling_noise(target)
        return float(distance.clamp(min=0) / means.square().sum(1).mean().clamp(min=1e-12))

    def build_discriminant(self, means: Tensor, covariance: Tensor, prior: Tensor) -> nn.Linear:
        """Return the map from features to logits for `means` (K, D), `covariance` (D, D) and `prior` (K,)."""
        center = prior @ means
        directions = torch.cholesky_solve((means - center).T, torch.linalg.cholesky(self._shrink(covariance))).T
        distances = (directions * (means - center)).sum(1)
        # Shrinkage flattens the logits. This restores the scale that their within-class variance implies.
        scale = (prior @ distances / (prior @ (directions @ covariance * directions).sum(1))).nan_to_num(1).clamp(1, 20)
        return build_linear(scale * directions, prior.log() - scale * (directions @ center + distances / 2))
