"""From a backbone's features to log-probabilities: a candidate's head, and the weighted ensemble of candidates."""

import copy
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fdd_cli.models.calibrator import Calibrator
from fdd_cli.models.heads import Head, standardize
from fdd_cli.models.label_correction import LabelCorrection
from fdd_cli.models.local_correction import LocalCorrection


class Alignment(nn.Module):
    """Standardizes features, and applies a fixed affine map from the target to the source if `aligned`."""

    scale: Tensor
    shift: Tensor

    def __init__(self, widths: Sequence[int], shift: Tensor | None = None) -> None:
        super().__init__()
        self.widths = list(widths)
        self.register_buffer("scale", torch.ones(sum(widths)))
        self.register_buffer("shift", torch.zeros(sum(widths)) if shift is None else shift.clone())

    def forward(self, features: Tensor, aligned: bool = True) -> Tensor:
        features = standardize(features, self.widths)
        return features * self.scale + self.shift if aligned else features


class EnsembleMember(nn.Module):
    """One candidate's map from features (N, D) to logits (N, K). Source images must not be `aligned`."""

    def __init__(self, head: Head | nn.Linear, alignment: Alignment | None = None) -> None:
        super().__init__()
        self.head, self.alignment = head, alignment

    def _align(self, features: Tensor, aligned: bool = True) -> Tensor:
        return features if self.alignment is None else self.alignment(features, aligned)

    def embed(self, features: Tensor, aligned: bool = True) -> Tensor:
        inputs = self._align(features, aligned)
        return self.head.embed(inputs) if isinstance(self.head, Head) else inputs

    def forward(self, features: Tensor, aligned: bool = True) -> Tensor:
        return self.head(self._align(features, aligned))


class Ensemble(nn.Module):
    """The candidates on one backbone, and their `weights`. Maps features (N, D) to log-probabilities (N, K).

    With a calibrator, a target image's probabilities sum to 1 − its novelty. So take their `exp`, and no softmax.
    """

    def __init__(self, members: Mapping[str, EnsembleMember], weights: Mapping[str, float]) -> None:
        super().__init__()
        self.members, self.weights = dict(members), dict(weights)
        self.parts = nn.ModuleDict(members)
        self.correction: LabelCorrection | None = None
        self.local_correction: LocalCorrection | None = None
        self.calibrator: Calibrator | None = None

    @property
    def top_member(self) -> str:
        return max(self.weights, key=self.weights.__getitem__)

    @property
    def novelty_threshold(self) -> float:
        return 1.0 if self.calibrator is None else float(self.calibrator.threshold)

    def without_calibrator(self) -> "Ensemble":
        """Return a shallow copy that has no calibrator."""
        ensemble = copy.copy(self)
        ensemble._modules = dict(self._modules)
        ensemble.calibrator = None
        return ensemble

    def forward(self, features: Tensor, aligned: bool = True) -> Tensor:
        weighted = [weight * self.members[name](features, aligned).softmax(1) for name, weight in self.weights.items()]
        probabilities = torch.stack(weighted).sum(0)
        if self.correction is not None:
            added = self.correction.class_count - probabilities.shape[1]
            probabilities = self.correction(features, probabilities) if aligned else F.pad(probabilities, (0, added))
        unknown_weight = None
        if self.local_correction is not None:
            probabilities = F.pad(probabilities, (0, self.local_correction.class_count - probabilities.shape[1]))
            if aligned:
                probabilities, unknown_weight = self.local_correction(features, probabilities)
        if aligned and self.calibrator is not None:
            probabilities = self.calibrator(features, probabilities)
        if unknown_weight is not None:
            # After the calibrator, which would normalise it away.
            probabilities = (1 - unknown_weight) * probabilities
        return probabilities.clamp(min=1e-30).log()
