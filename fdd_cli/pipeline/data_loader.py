"""The interface between the pipeline and its two sources of data: image files, and a parent run."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from torch import Tensor

from fdd_cli.config.run_spec import RunSpec
from fdd_cli.data.annotations.annotation_set import AnnotationSet
from fdd_cli.data.dataset import Dataset, Sample
from fdd_cli.data.split import stack_fingerprints
from fdd_cli.features.extraction import extract_features, load_pixels
from fdd_cli.features.feature_set import AdaptationData, FeatureSet
from fdd_cli.models.backbones.backbone import Backbone
from fdd_cli.models.candidates import CandidateModels
from fdd_cli.pipeline.evaluator import Evaluator
from fdd_cli.pipeline.recipes import build_recipe
from fdd_cli.pipeline.selection import collect_models, select_model
from fdd_cli.pipeline.state import FitContext, FitState
from fdd_cli.runs.checkpoint_manager import CheckpointManager
from fdd_cli.runs.directory import RunDirectory
from fdd_cli.runs.metrics_logger import Record
from fdd_cli.runtime.device import DeviceContext, use_threads
from fdd_cli.schemas.runs import CandidateScores, Selection, TrainReport
from fdd_cli.utils.text import format_list


@dataclass(frozen=True)
class FitResult:
    models: CandidateModels
    selection: Selection
    sample: AdaptationData
    records: list[Record]
    scores: dict[str, CandidateScores]


def describe_changes(domain: str, before: Sequence[tuple[bytes, str | None]], samples: list[Sample]) -> list[str]:
    """Describe how `samples` differ from the (fingerprint, label) pairs `before`."""
    paths = {(sample.fingerprint, sample.label): sample.path for sample in samples}
    old, new, changes = Counter(before), Counter((sample.fingerprint, sample.label) for sample in samples), []
    if added := new - old:
        changes.append(
            f"{domain}: {added.total()} new, changed or relabelled ({format_list(map(paths.__getitem__, added), 3)})"
        )
    if removed := old - new:
        changes.append(f"{domain}: {removed.total()} of the run's images are gone")
    return changes


class DataLoader(ABC):
    """Constructing a loader validates its input and sets these attributes. The expensive work is in the methods."""

    spec: RunSpec
    device_context: DeviceContext
    #: All targets as one dataset, with any evaluation labels, and its training images sorted by content, without them.
    target: Dataset
    target_samples: list[Sample]
    annotations: AnnotationSet
    #: The unreadable files that were skipped, with the causes.
    skipped: dict[str, str]
    #: The loader's fields of spec.json.
    metadata: dict[str, Any]

    @property
    @abstractmethod
    def backbone(self) -> Backbone:
        """The backbone that the run starts from."""

    @property
    @abstractmethod
    def text_embeddings(self) -> Tensor | None:
        """The embeddings (K, D) of the class names, if the run uses them."""

    @abstractmethod
    def load_data(self) -> AdaptationData:
        """Encode the images."""

    @abstractmethod
    def write_inputs(self, run: RunDirectory) -> None:
        """Write the manifest of the images, and the list of the validation split."""

    @abstractmethod
    def load_annotations(self, result: FitResult) -> tuple[AnnotationSet, FeatureSet]:
        """Return the annotations, each with its selection, and their features. Only called if there are labels."""

    def list_source_changes(self, manifest: dict[str, np.ndarray], classes: list[str]) -> list[str]:
        """Describe how the source differs from that of the run to resume, which has `manifest` and `classes`."""
        return []

    def complete_report(
        self, report: TrainReport, result: FitResult, evaluator: Evaluator, predicted: np.ndarray
    ) -> TrainReport:
        """Return `report` with the loader's own fields. `predicted` are the labels of the evaluator's images."""
        return report

    @property
    def uses_features(self) -> bool:
        """Whether the recipe starts on the frozen backbone's features."""
        return build_recipe(self.spec)[0].spec.model.frozen

    def encode_samples(self, samples: Sequence[Sample], description: str) -> FeatureSet:
        """Return the inputs that the recipe needs for `samples`: cached features, cached pixels, or both."""
        backbone, features, pixels = self.backbone, {}, None
        with self.device_context.use_idle_cpus() as context:
            if self.uses_features:
                features[backbone.name] = extract_features(samples, backbone, context, f"Encoding {description}")
            if not self.spec.model.frozen:
                pixels = load_pixels(samples, backbone, context, f"Decoding {description}")
        return FeatureSet(features, stack_fingerprints(samples), pixels=pixels)

    def fit_candidates(self, data: AdaptationData, evaluator: Evaluator, run: RunDirectory) -> FitResult:
        """Run the stages of the recipe, and select a model. Annotations are not used."""
        spec, device_context, checkpoints = self.spec, self.device_context, CheckpointManager(self.spec.output, run)
        classes = self.annotations.source_classes.names
        context = FitContext(data, classes, self.backbone, self.text_embeddings, device_context, checkpoints, evaluator)
        state = FitState(data.draw_sample(), self.backbone)
        with checkpoints.save_on_interrupt():
            for stage in build_recipe(spec):
                # A second thread gains nothing on a head this small, and stalls runs that share the cores.
                with use_threads(spec.runtime.threads or (1 if stage.spec.model.frozen else device_context.threads)):
                    state = stage.fit(context, state)
        state = state.add_backbone(context, state.reference)
        selection, records = select_model(context, state, spec.selection), checkpoints.logger.records
        final_records = {record["stage"]: record for record in records}
        scores = {
            name: CandidateScores.model_validate(final_records.get(name) or evaluator.score_model(model))
            for name, model in state.candidates.items()
        }
        return FitResult(collect_models(context, state, selection.shares), selection, state.sample, records, scores)
