"""Feature alignment: expectation-maximization (EM) of the target's translation, class prior and LDA."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fdd_cli.adaptation.zero_shot import ZeroShotClassifier
from fdd_cli.numerics.lda import SharedCovarianceLDA
from fdd_cli.numerics.neighbors import KnnGraph
from fdd_cli.numerics.statistics import compute_covariance


def fit_alignment(
    name: str, source: SharedCovarianceLDA, target: Tensor, graph: KnnGraph, zero_shot: ZeroShotClassifier | None
) -> tuple[nn.Linear, Tensor]:
    """Return an LDA for the translated `target` (M, D), and the translation (D,), for the alignment `name`.

    `none` runs no EM. `predicted-mix` starts EM from no translation, which suits label shift. `source-mix` starts from
    the translation that the source's class prior implies, which suits a strong covariate shift.
    """
    config, prior, shift = source.config, source.uniform_prior, torch.zeros(target.shape[1])
    if name == "source-mix":
        prior, shift = source.class_prior, source.class_prior @ source.means - target.mean(0)
    lda = source.build_discriminant(source.means, source.covariance, prior)
    for _ in range(0 if name == "none" else config.recentring_rounds):
        probabilities = lda(target + shift).softmax(1)
        if zero_shot:
            probabilities = probabilities.lerp(zero_shot.linear(target + shift).softmax(1), zero_shot.teacher_weight)
        pseudo_labels = graph.refine_probabilities(probabilities)
        shift = pseudo_labels.mean(0) @ source.means - target.mean(0)
        # James-Stein shrinkage, because the mean of a small target is mostly sampling noise.
        squared_norm = (shift @ source.whitening).square().sum().clamp(min=1e-12)
        shift *= (1 - source.estimate_sampling_noise(target) / squared_norm).clamp(min=0)
        aligned, counts = target + shift, pseudo_labels.sum(0)[:, None]
        offsets = (pseudo_labels.T @ aligned - counts * source.means) / (counts + config.prior_images)
        means = source.means + config.target_trust * offsets
        covariance = (source.covariance + compute_covariance(aligned - pseudo_labels @ means)) / 2
        lda = source.build_discriminant(means, covariance, F.normalize(counts[:, 0] + 1, p=1, dim=0))
    return lda, shift
