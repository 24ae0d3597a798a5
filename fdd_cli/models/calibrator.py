"""The last step of a model: from class probabilities to calibrated confidence and novelty."""

import torch
from torch import Tensor
from torch.nn import functional as F

from fdd_cli.models.fitted_module import FittedModule
from fdd_cli.models.heads import standardize
from fdd_cli.models.prototype_knn import PrototypeKnnScorer
from fdd_cli.utils.dicts import strip_prefix

SIGNALS = ("bias", "source OOD", "target OOD", "kNN", "ensemble", "class precision", "max probability")
#: The predicted class must keep the largest probability after rounding, in any runtime.
_MIN_RELATIVE_MARGIN = 1e-3
_EPSILON = 1e-6


def _smoothed_logit(probability: Tensor, smoothing: float = 0.02) -> Tensor:
    return ((probability + smoothing) / (1 + smoothing - probability)).log()


def compute_probabilities(signals: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Return the probabilities (N,) of an unknown class and of a correct prediction, for `signals` (N, S)."""
    novelty, confidence = (signals @ weights.T).sigmoid().clamp(_EPSILON, 1 - _EPSILON).unbind(1)
    return novelty, confidence.minimum(1 - novelty)


class Calibrator(FittedModule):
    """Two logistic regressions on `SIGNALS`. A row depends on its image and on stored banks, never on its batch."""

    #: The scale from class similarities to logits, and the mean margin, both from the validation split.
    inverse_temperature: Tensor
    source_margin: Tensor
    #: For the target bank, the kNN classifier's probabilities and the candidates' mean probabilities. Shape (M, K).
    knn_probabilities: Tensor
    ensemble_probabilities: Tensor
    #: The log-odds ratio of each class's validation precision to the overall precision. Shape (K,).
    reliability: Tensor
    #: The coefficients for novelty and for correctness. Shape (2, S).
    weights: Tensor
    #: Images of higher novelty are rejected. It is 1 unless the run is open-set.
    threshold: Tensor

    def __init__(self, widths: list[int], state: dict[str, Tensor]) -> None:
        super().__init__(widths, state)
        self.scorer = PrototypeKnnScorer(widths, strip_prefix("scorer.", state))

    def compute_signals(self, features: Tensor, probabilities: Tensor) -> Tensor:
        """Return the signals (N, S) for the backbone's `features` (N, D) and the uncalibrated `probabilities`."""
        result, predicted = self.scorer(standardize(features, self.widths)), probabilities.argmax(1, keepdim=True)

        def pool_predicted_class(values: Tensor, bank: Tensor) -> Tensor:
            neighbor_values = bank[result.neighbors, predicted].float()
            return _smoothed_logit(result.pool(values.gather(1, predicted)[:, 0], neighbor_values))

        score = self.scorer.score_in_distribution(result)
        knn_probabilities = (self.inverse_temperature * result.class_similarities).softmax(1)
        columns = [
            torch.ones_like(score),
            (score / self.source_margin).clamp(min=0.02).log(),
            (score / self.scorer.reference_margin).clamp(min=0.02).log(),
            pool_predicted_class(knn_probabilities, self.knn_probabilities),
            pool_predicted_class(probabilities, self.ensemble_probabilities),
            self.reliability[predicted[:, 0]],
            _smoothed_logit(probabilities.amax(1)),
        ]
        # A label correction may assign probability to the unknown class, which is then one more signal.
        if self.weights.shape[1] > len(SIGNALS):
            columns.append(_smoothed_logit(1 - probabilities.sum(1)) - _smoothed_logit(torch.zeros_like(score)))
        return torch.stack(columns, 1)

    def forward(self, features: Tensor, probabilities: Tensor) -> Tensor:
        """Return probabilities (N, K) with the same argmax, whose maximum is the confidence and sum is 1 − novelty."""
        novelty, confidence = compute_probabilities(self.compute_signals(features, probabilities), self.weights)
        known = 1 - novelty[:, None]
        return known * _replace_maximum(probabilities, (confidence[:, None] / known).clamp(max=1 - _EPSILON))


def _replace_maximum(probabilities: Tensor, maximum: Tensor) -> Tensor:
    """Set each row's largest probability to `maximum` (N, 1). Rescale the others, flattened to stay below it."""
    class_count = probabilities.shape[1]
    is_predicted = torch.arange(class_count, device=probabilities.device) == probabilities.argmax(1, keepdim=True)
    maximum = maximum.clamp(min=(1 + 2 * _MIN_RELATIVE_MARGIN) / class_count)
    others = (1 - maximum) * F.normalize(torch.where(is_predicted, 0.0, probabilities.clamp(min=1e-9)), p=1)
    uniform = (1 - maximum) / (class_count - 1)
    scale = (maximum * (1 - _MIN_RELATIVE_MARGIN) - uniform) / (others.amax(1, keepdim=True) - uniform).clamp(min=1e-12)
    return torch.where(is_predicted, maximum, uniform + scale.clamp(max=1) * (others - uniform))
