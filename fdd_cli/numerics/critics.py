"""Critics: classifiers fitted to agree with the classifier h on the source and to disagree with it on the target."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from fdd_cli.numerics.linear_models import Linear, fit_linear
from fdd_cli.theory.bounds import Disagreement
from fdd_cli.theory.confidence_limits import BinomialCount

#: The weight of the target disagreement loss of each flexible critic. A small weight keeps it in a small Rashomon set.
_DISAGREEMENT_WEIGHTS = (0.02, 0.2, 1.0)
_PENALTY = 10.0
_MAX_TRAIN_SAMPLES = 2000


@dataclass(frozen=True)
class CriticSamples:
    """Samples of one domain: unadapted features (N, D), h's predicted classes (N,), and optional labels (N,)."""

    features: Tensor
    predicted: Tensor
    labels: Tensor | None = None

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, index: slice | Tensor) -> "CriticSamples":
        return CriticSamples(
            self.features[index], self.predicted[index], None if self.labels is None else self.labels[index]
        )

    @property
    def reference_labels(self) -> Tensor:
        """The labels against which a critic's source error is measured: h's predictions if there are no labels."""
        return self.predicted if self.labels is None else self.labels


Critic = Callable[[CriticSamples], Tensor]


def count_true(flags: Tensor) -> BinomialCount:
    return BinomialCount(int(flags.sum()), len(flags))


def count_disagreements(
    critic: Critic, source: CriticSamples, target: CriticSamples, other: Critic = lambda samples: samples.predicted
) -> Disagreement:
    """Count the disagreements of `critic` with `other`, by default h, and its errors on the source.

    Neither classifier may have been fitted on `source` or `target`.
    """
    source_predictions = critic(source)
    counts = (count_true(source_predictions != other(source)), count_true(critic(target) != other(target)))
    return Disagreement(*counts, errors=count_true(source_predictions != source.reference_labels))


def _compute_disagreement_loss(logits: Tensor, classes: Tensor) -> Tensor:
    """Return the mean of −log(1 − softmax(logits)[class]) for `logits` (N, K) and `classes` (N,), computed stably."""
    return (logits.logsumexp(1) - logits.scatter(1, classes[:, None], -torch.inf).logsumexp(1)).mean()


def fit_flexible_critics(source: CriticSamples, target: CriticSamples, class_count: int) -> list[Critic]:
    """Fit one linear critic for each of `_DISAGREEMENT_WEIGHTS`."""
    source, target = source[:_MAX_TRAIN_SAMPLES], target[:_MAX_TRAIN_SAMPLES]

    def fit_critic(weight: float) -> Critic:
        def compute_loss(model: Linear) -> Tensor:
            agreement_loss = F.cross_entropy(model(source.features), source.predicted)
            return agreement_loss + weight * _compute_disagreement_loss(model(target.features), target.predicted)

        model = fit_linear(source.features.shape[1], class_count, compute_loss, _PENALTY / len(source))
        return lambda samples: model(samples.features).argmax(1)

    return [fit_critic(weight) for weight in _DISAGREEMENT_WEIGHTS]


def fit_critic_pair(source: CriticSamples, target: CriticSamples, class_count: int) -> tuple[Critic, Critic]:
    """Jointly fit two linear classifiers that agree on the source and disagree on the target, for the HΔH bound."""
    source, target = source[:_MAX_TRAIN_SAMPLES], target[:_MAX_TRAIN_SAMPLES]

    def compute_loss(model: Linear) -> Tensor:
        agreement_loss = sum(F.cross_entropy(logits, source.predicted) for logits in model(source.features).chunk(2, 1))
        first, second = (logits.softmax(1) for logits in model(target.features).chunk(2, 1))
        return agreement_loss - (1 + 1e-4 - (first * second).sum(1)).log().mean()

    model = fit_linear(source.features.shape[1], 2 * class_count, compute_loss, _PENALTY / len(source), noise=0.01)
    return (
        lambda samples: model(samples.features)[:, :class_count].argmax(1),
        lambda samples: model(samples.features)[:, class_count:].argmax(1),
    )


def count_flexible_disagreements(
    train_sets: tuple[CriticSamples, CriticSamples], test_sets: tuple[CriticSamples, CriticSamples], class_count: int
) -> tuple[list[Disagreement], Disagreement]:
    """Return the disagreement of each flexible critic with h, and that of the jointly fitted pair.

    `train_sets` and `test_sets` are (source, target) pairs.
    """
    first, second = fit_critic_pair(*train_sets, class_count)
    critics = [count_disagreements(critic, *test_sets) for critic in fit_flexible_critics(*train_sets, class_count)]
    return critics, count_disagreements(first, *test_sets, other=second)


def estimate_atc_error(source_logits: Tensor, source_labels: Tensor, target_logits: Tensor) -> float | None:
    """Estimate the target error by average thresholded confidence (ATC, Garg et al. 2022).

    The threshold is the quantile of source confidence at the source error rate, and the estimate is the fraction of the
    target below it. Logits have shape (N, K). Return None if there are no source labels.
    """
    if not len(source_labels):
        return None
    source_confidence, target_confidence = (logits.softmax(1).amax(1) for logits in (source_logits, target_logits))
    error_count = min(int((source_logits.argmax(1) != source_labels).sum()), len(source_confidence) - 1)
    return float((target_confidence < source_confidence.sort().values[error_count]).float().mean())
