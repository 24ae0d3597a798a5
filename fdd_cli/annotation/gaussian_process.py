"""Label correction from representative labels, in closed form.

1. A Gaussian process propagates the labels over the target. Its mean is a weighted sum of the candidates' predictions.
2. An LDA is fitted to those pseudo-labels, which generalizes the result to unseen images.
3. Kernel ridge regression with a narrow kernel fits the residuals at the labelled images.

These steps assume labels that represent the target. User-selected labels only assist steps 1 and 2, with a weight that
the representative labels choose by cross-validation. `local_fitting` applies them near their images.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fdd_cli.annotation.embedding import MAX_KERNEL_SIZE, WhitenedEmbedding
from fdd_cli.config.components import AnnotationConfig
from fdd_cli.models.label_correction import LabelCorrection, rbf_kernel
from fdd_cli.numerics.lda import SharedCovarianceLDA
from fdd_cli.numerics.statistics import compute_class_means, compute_covariance, select_across_classes

#: Multiples of the noise variance, from labels that hold for their cluster to labels that hold only for their image.
_NOISE_FACTORS = (0.3, 1, 3, 10, 30)
_FOLD_COUNT = 5
#: Weights of the pseudo-labels that user-selected labels give. They stop at 0.5, so that those labels never dominate.
_USER_WEIGHTS = (0.0, 0.25, 0.5)
#: The logit of a class without examples.
_ABSENT_LOGIT = -1e4
#: A candidate of smaller weight is dropped from the ensemble.
_MIN_WEIGHT = 0.005


def _solve_nonnegative(gram: Tensor, products: Tensor) -> Tensor:
    """Solve non-negative least squares from its normal equations: `gram` (C, C) and `products` (C,)."""
    from scipy.optimize import nnls

    cholesky = torch.linalg.cholesky(gram.double())
    return torch.from_numpy(
        nnls(cholesky.T.numpy(), torch.linalg.solve(cholesky, products.double()).numpy())[0]
    ).float()


def _compute_log_likelihood(residuals: Tensor) -> Tensor:
    """Return the Gaussian log-likelihood of `residuals` (L, classes) at its best variance, up to a constant."""
    return -len(residuals) / 2 * (residuals.square().sum() + 1e-3).log()


class LabelledRows(NamedTuple):
    """Indices into a corrector's features, and their output indices. Both have shape (L,)."""

    indices: Tensor
    labels: Tensor

    def select(self, selected: Tensor) -> "LabelledRows":
        return LabelledRows(self.indices[selected], self.labels[selected])

    def concatenate(self, other: "LabelledRows") -> "LabelledRows":
        return LabelledRows(torch.cat([self.indices, other.indices]), torch.cat([self.labels, other.labels]))

    def limit(self, max_count: int) -> "LabelledRows":
        return self.select(select_across_classes(self.labels, max_count))

    def make_fold_masks(self) -> list[Tensor]:
        """Return the validation mask of each stratified fold."""
        folds = torch.empty_like(self.indices)
        folds[self.labels.argsort(stable=True)] = torch.arange(len(folds)) % _FOLD_COUNT
        return [folds == fold for fold in folds.unique()]


@dataclass(frozen=True)
class GaussianProcessCorrector:
    #: The standardized features (N, D) of a sample of the target that includes the labelled images.
    features: Tensor
    #: Each candidate's probabilities (C, N, source classes), and its label-free weight (C,).
    probabilities: Tensor
    weights: Tensor
    embedding: WhitenedEmbedding
    source: SharedCovarianceLDA
    widths: list[int]
    class_count: int
    #: `class_count`, plus 1 if the unknown class has representative labels.
    output_count: int
    config: AnnotationConfig

    @cached_property
    def _centered(self) -> Tensor:
        return F.pad(self.probabilities, (0, self.output_count - len(self.source.means))) - 1 / self.output_count

    def _encode(self, labels: Tensor) -> Tensor:
        return F.one_hot(labels, self.output_count).float()

    def combine(self, weights: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Return the ensemble's probabilities for `rows`, with the candidates' `weights` (C,)."""
        return torch.tensordot(weights, self.probabilities[:, rows], 1)

    def fit(self, representative: LabelledRows, user: LabelledRows | None = None) -> tuple[Tensor, LabelCorrection]:
        """Return the candidates' new weights (C,), and the correction of their ensemble."""
        support, labelled = representative.limit(MAX_KERNEL_SIZE), representative
        pseudo_labels, weights = self._propagate(support)
        if user is not None and len(user.indices):
            labelled = representative.concatenate(user)
            if len(support.indices) < MAX_KERNEL_SIZE:
                user_weight = self._estimate_user_weight(support, user)
                pseudo_labels = pseudo_labels.lerp(self._propagate_with_user_labels(support, user), user_weight)
        pseudo_labels[labelled.indices] = self._encode(labelled.labels)
        lda, targets = self._fit_lda(pseudo_labels, labelled.indices), self._encode(support.labels)
        is_present = (torch.arange(self.output_count) < len(self.source.means)).index_fill(0, labelled.labels, True)
        points, gamma = self.embedding.directions[support.indices], torch.tensor(self.config.anchor_sharpness)
        state = {
            # At most one half, or a class that the candidates lack could never be predicted.
            "ensemble_weight": weights.sum().clamp(max=1) / 2,
            "weight": lda.weight.data,
            "bias": lda.bias.data.where(is_present, _ABSENT_LOGIT),
            "center": self.embedding.center,
            "whitening": self.embedding.whitening,
            "kernel_gamma": gamma,
            "support_points": points,
            "residuals": torch.zeros_like(targets),
        }
        correction = LabelCorrection(self.widths, self.class_count, state)
        weights = weights * (weights > _MIN_WEIGHT)
        weights = F.normalize(weights, p=1, dim=0) if weights.any() else self.weights
        kernel = rbf_kernel(points, points, gamma) + self.config.label_noise * torch.eye(len(points))
        errors = targets - correction.interpolate(
            self.features[support.indices], self.combine(weights, support.indices)
        )
        correction.residuals = torch.linalg.solve(kernel, errors)
        return weights, correction

    def predict_out_of_fold(self, representative: LabelledRows) -> Tensor:
        """Return each representative image's probabilities, from a model that was fitted without its label.

        User-selected labels are left out: their weight was chosen on these folds, so they would inflate the confidence.
        """
        predicted = torch.empty(len(representative.indices), self.class_count)
        for is_held_out in representative.make_fold_masks():
            weights, correction = self.fit(representative.select(~is_held_out))
            indices = representative.indices[is_held_out]
            predicted[is_held_out] = correction(self.features[indices], self.combine(weights, indices))
        return predicted

    def _estimate_user_weight(self, representative: LabelledRows, user: LabelledRows) -> float:
        """Return the mean of `_USER_WEIGHTS`, each weighted by how well it predicts held-out representative labels."""
        user_weights, residuals = torch.tensor(_USER_WEIGHTS), []
        for is_held_out in representative.make_fold_masks():
            train, (indices, labels) = representative.select(~is_held_out), representative.select(is_held_out)
            alone, assisted = self._propagate(train)[0][indices], self._propagate_with_user_labels(train, user)[indices]
            residuals.append(alone.lerp(assisted, user_weights[:, None, None]) - self._encode(labels))
        likelihoods = torch.stack([_compute_log_likelihood(residual) for residual in torch.cat(residuals, 1)])
        return float(likelihoods.softmax(0) @ user_weights)

    def _propagate_with_user_labels(self, support: LabelledRows, user: LabelledRows) -> Tensor:
        return self._propagate(support.concatenate(user.limit(MAX_KERNEL_SIZE - len(support.indices))))[0]

    def _propagate(self, support: LabelledRows) -> tuple[Tensor, Tensor]:
        """Return pseudo-labels (N, outputs) for every image, and the candidates' weights (C,).

        The noise levels are averaged by their leave-one-out likelihood. Where the candidates are mostly correct, a
        label that contradicts them therefore stays local, and a wrong label does little harm.
        """
        config, points, rows = self.config, self.embedding.smoothed, support.indices
        kernel = rbf_kernel(points, points[rows], config.label_sharpness)
        targets, predictions = self._encode(support.labels) - 1 / self.output_count, self._centered[:, rows]
        # The candidates cannot contradict a class that they lack.
        is_new_class = support.labels >= len(self.source.means)
        ridge = config.prior_labels * torch.eye(len(self.weights))
        fits = []
        for factor in _NOISE_FACTORS:
            noise = config.label_noise * torch.where(is_new_class, min(factor, 1), factor)
            precision = torch.linalg.inv(kernel[rows] + noise.diag())
            leave_one_out = precision / precision.diagonal()[:, None]
            design = (leave_one_out @ predictions).flatten(1)
            products = design @ (leave_one_out @ targets).flatten() + config.prior_trust * ridge @ self.weights
            weights = _solve_nonnegative(design @ design.T + ridge, products)
            residuals = targets - torch.tensordot(weights, predictions, 1)
            fits.append((_compute_log_likelihood(leave_one_out @ residuals), weights, precision @ residuals))
        likelihoods, *parameters = map(torch.stack, zip(*fits, strict=True))
        weights, coefficients = (torch.tensordot(likelihoods.softmax(0), values, 1) for values in parameters)
        scores = torch.tensordot(weights, self._centered, 1) + kernel @ coefficients + 1 / self.output_count
        return F.normalize(scores.clamp(min=0).square() + 1e-9, p=1), weights

    def _fit_lda(self, pseudo_labels: Tensor, labelled_rows: Tensor) -> nn.Linear:
        features, source_means = self.features, self.source.means
        known = pseudo_labels[:, : len(source_means)]
        # A class that the sample lacks keeps the source's mean, translated by the mean shift of the other classes.
        shift = (known.sum(1) @ features - known.sum(0) @ source_means) / known.sum().clamp(min=1e-6)
        weights = pseudo_labels.index_put((labelled_rows,), self.config.label_weight * pseudo_labels[labelled_rows])
        pseudo_counts = self.config.lda.prior_images * torch.eye(len(source_means), self.output_count)
        means = compute_class_means(torch.cat([source_means + shift, features]), torch.cat([pseudo_counts, weights]))
        prior = F.normalize(pseudo_labels.sum(0) + 1, p=1, dim=0)
        return self.source.build_discriminant(means, compute_covariance(features - pseudo_labels @ means), prior)
