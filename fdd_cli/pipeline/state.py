"""What a stage reads and returns."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch import Tensor

from fdd_cli.config.run_spec import RunSpec
from fdd_cli.features.feature_set import AdaptationData
from fdd_cli.models.backbones.backbone import Backbone
from fdd_cli.models.classifier import Classifier
from fdd_cli.models.ensemble import Alignment, Ensemble, EnsembleMember
from fdd_cli.pipeline.evaluator import Evaluator
from fdd_cli.runs.checkpoint_manager import CheckpointManager
from fdd_cli.runtime.device import DeviceContext

#: Ensemble weights by candidate name. They sum to 1, and their candidates share a backbone.
Weights = dict[str, float]


@dataclass(frozen=True)
class FitContext:
    """The inputs and services that are the same for every stage."""

    data: AdaptationData
    classes: list[str]
    #: The backbone that the run starts from. It is shared, and must not be modified.
    backbone: Backbone
    #: The embeddings (K, D) of the class names, if the run uses them.
    text_embeddings: Tensor | None
    device_context: DeviceContext
    checkpoints: CheckpointManager
    #: For the log only. Nothing that it returns may influence a stage.
    evaluator: Evaluator


@dataclass(frozen=True)
class FitState:
    """What the stages have fitted so far."""

    #: The bounded sample of the data, with the features of every candidate's backbone.
    sample: AdaptationData
    #: The backbone whose features no adaptation has changed.
    reference: Backbone
    #: The target images to adapt to, as indices into the whole target and into its sample.
    inliers: np.ndarray | slice = field(default_factory=lambda: slice(None))
    sample_inliers: np.ndarray | slice = field(default_factory=lambda: slice(None))
    #: Each candidate as a model of its own, by name, and the names of those that are trained networks.
    candidates: dict[str, Classifier] = field(default_factory=dict)
    networks: tuple[str, ...] = ()
    #: The ensembles that may be selected, by name. Selection starts from `baseline`, and validates each later one.
    proposals: dict[str, Weights] = field(default_factory=dict)
    baseline: str = ""
    #: Ensembles that are validated for comparison, and never selected.
    references: dict[str, Weights] = field(default_factory=dict)
    #: Members that join every proposal on the pretrained backbone, with their weights.
    shared_weights: Weights = field(default_factory=dict)
    #: The map of the target's features that later networks train behind.
    alignment: Alignment | None = None
    #: The ensemble that contributes to later networks' pseudo-labels, and its weight in them.
    teacher: tuple[Weights, float] | None = None
    #: Sentences for the reason of the selection, and its other report fields.
    notes: tuple[str, ...] = ()
    diagnostics: dict[str, Any] = field(default_factory=dict)

    def add_backbone(self, context: FitContext, backbone: Backbone) -> "FitState":
        """Return the state with the features of `backbone` in its sample."""
        sample = self.sample.map(lambda images: images.add_backbone(backbone, context.device_context))
        return replace(self, sample=sample)

    def add_candidate(self, context: FitContext, name: str, backbone: Backbone, member: EnsembleMember) -> "FitState":
        model = Classifier(backbone, Ensemble({name: member}, {name: 1.0}), context.classes)
        return replace(self.add_backbone(context, backbone), candidates=self.candidates | {name: model})

    def add_proposal(self, name: str, weights: Weights) -> "FitState":
        """Add or replace the proposal `name`, scaled to make room for `shared_weights`."""
        scaled = {member: weight * (1 - sum(self.shared_weights.values())) for member, weight in weights.items()}
        return replace(self, proposals=self.proposals | {name: scaled | self.shared_weights})

    def build_ensemble(self, weights: Weights) -> Classifier:
        """Return the model of `weights`. It holds every candidate on their backbone, even those without a weight."""
        model = self.candidates[max(weights, key=weights.__getitem__)]
        members = {name: m.head.members[name] for name, m in self.candidates.items() if m.backbone is model.backbone}
        return Classifier(model.backbone, Ensemble(members, weights), model.classes)

    def read_reference_features(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the sample's standardized source features (N, D), their labels (N,), and its target features."""
        source, target = (
            images.read_standardized(self.reference) for images in (self.sample.source, self.sample.target)
        )
        return source, self.sample.source.required_labels, target


@dataclass(frozen=True)
class Stage(ABC):
    """One step of a recipe."""

    spec: RunSpec

    @abstractmethod
    def fit(self, context: FitContext, state: FitState) -> FitState:
        """Return `state` with what this stage adds. The arguments must not be modified."""
