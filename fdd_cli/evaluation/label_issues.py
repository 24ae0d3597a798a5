"""Detect label errors with cross-validated LDA and a uniform label noise model."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fdd_cli.config.components import GraphConfig, LdaConfig
from fdd_cli.data.cache import ArrayView
from fdd_cli.features.feature_set import sample_across_classes
from fdd_cli.models.heads import standardize
from fdd_cli.numerics.lda import SharedCovarianceLDA
from fdd_cli.numerics.statistics import fit_inverse_temperature

_FOLD_COUNT, _CHUNK_SIZE = 5, 1024
_INVERSE_TEMPERATURES = np.geomspace(0.02, 20, 25).tolist()
_ERROR_RATES = (0.003, 0.01, 0.02, 0.04, 0.08, 0.16, 0.3)
#: The minimum number of training samples from which a class mean is estimated.
_MIN_CLASS_COUNT = 3


class LabelIssue(NamedTuple):
    sample_index: int
    suggestion: int
    #: The posterior probability that the label is wrong, assuming uniform label noise.
    probability: float


def find_label_issues(
    features: ArrayView, widths: list[int], labels: np.ndarray, groups: np.ndarray
) -> list[LabelIssue]:
    """Return the labels whose error probability exceeds 0.5, in descending order of that probability.

    `features` has shape (N, sum(widths)) and `labels` (N,). `groups` (N,) is equal for near-duplicates, which are
    assigned to the same fold.
    """
    counts = np.bincount(labels)
    if np.sum(counts > _MIN_CLASS_COUNT) < 2:
        return []
    class_count, prior = len(counts), torch.from_numpy(counts / counts.sum()).float()
    folds = (np.random.default_rng(0).permutation(len(labels)) % _FOLD_COUNT)[groups]

    def read_features(indices: np.ndarray) -> Tensor:
        return standardize(torch.from_numpy(features.read(indices)), widths)

    issues = []
    for fold in range(_FOLD_COUNT):
        train_rows = np.flatnonzero(folds != fold)
        train_rows = train_rows[sample_across_classes(labels[train_rows], class_count)]
        is_known = np.bincount(labels[train_rows], minlength=class_count) >= _MIN_CLASS_COUNT
        test_rows = np.flatnonzero((folds == fold) & is_known[labels])
        if is_known.sum() < 2 or not len(test_rows):
            continue
        lda = SharedCovarianceLDA(
            read_features(train_rows), torch.from_numpy(labels[train_rows]), prior, LdaConfig(graph=GraphConfig())
        )
        center = prior @ lda.means
        means, log_prior = (lda.means - center) @ lda.whitening, (prior * torch.from_numpy(is_known)).log()
        noise_model = None
        for chunk in np.array_split(test_rows, math.ceil(len(test_rows) / _CHUNK_SIZE)):
            scores = (read_features(chunk) - center) @ lda.whitening @ means.T - means.square().sum(1) / 2
            observed = torch.from_numpy(labels[chunk])
            noise_model = noise_model or _fit_noise_model(scores, log_prior, observed)
            inverse_temperature, error_rate = noise_model
            probabilities = (inverse_temperature * scores + log_prior).softmax(1)
            right, wrong = _compute_likelihoods(probabilities, observed, error_rate)
            rows = map(LabelIssue, chunk.tolist(), probabilities.argmax(1).tolist(), (wrong / (right + wrong)).tolist())
            issues += [row for row in rows if row.probability > 0.5 and row.suggestion != labels[row.sample_index]]
    return sorted(issues, key=lambda issue: -issue.probability)


def _compute_likelihoods(probabilities: Tensor, observed: Tensor, error_rate: float) -> tuple[Tensor, Tensor]:
    """Return the joint probabilities (N,) of each of the `observed` labels being correct, and being an error.

    `probabilities` has shape (N, K).
    """
    label_probability = probabilities.gather(1, observed[:, None])[:, 0]
    return (1 - error_rate) * label_probability, error_rate * (1 - label_probability) / (probabilities.shape[1] - 1)


def _fit_noise_model(scores: Tensor, log_prior: Tensor, observed: Tensor) -> tuple[float, float]:
    """Return the maximum-likelihood inverse temperature of `scores` (N, K) and label error rate, by grid search."""

    def compute_losses(logits: Tensor) -> Tensor:
        probabilities = (logits + log_prior).softmax(1)
        likelihoods = [torch.add(*_compute_likelihoods(probabilities, observed, rate)) for rate in _ERROR_RATES]
        return -torch.stack(likelihoods).log().sum(1)

    scale, _ = fit_inverse_temperature(scores, _INVERSE_TEMPERATURES, lambda logits: compute_losses(logits).min())
    return scale, _ERROR_RATES[compute_losses(scale * scores).argmin()]
