"""The data loader of `adapt`, whose source is the parent run's stored features. It reads no source image."""

import copy
import hashlib
import os
import shlex
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from fdd_cli.annotation.active_learner import ActiveLearner, drop_added_classes
from fdd_cli.config.presets import format_flags, resolve_settings
from fdd_cli.config.run_spec import INFERENCE_SETTINGS, RETRAINING_SETTINGS, RunSpec, validate_settings
from fdd_cli.data.annotations.annotation_set import AnnotationSet
from fdd_cli.data.annotations.loading import read_annotations
from fdd_cli.data.annotations.path_index import PathIndex
from fdd_cli.data.annotations.selection import QueryOrder, get_sample_order, infer_selections
from fdd_cli.data.classes import UNKNOWN
from fdd_cli.data.concatenation import concatenate_datasets
from fdd_cli.data.dataset import Dataset, Sample
from fdd_cli.data.intensity_ranges import serialize_ranges
from fdd_cli.data.split import sort_by_content, stack_fingerprints
from fdd_cli.evaluation.metrics import compute_accuracy
from fdd_cli.features.feature_set import AdaptationData, FeatureSet
from fdd_cli.models.backbones.backbone import PRETRAINED, Backbone
from fdd_cli.models.candidates import ZERO_SHOT, CandidateModels
from fdd_cli.models.classifier import Classifier
from fdd_cli.models.ensemble import Ensemble
from fdd_cli.pipeline.data_loader import DataLoader, FitResult
from fdd_cli.pipeline.evaluator import Evaluator
from fdd_cli.pipeline.queries import annotate_from_directories, iterate_next_queries, select_first_queries
from fdd_cli.pipeline.run_features import RunFeatures
from fdd_cli.pipeline.stored_run import StoredRun
from fdd_cli.pipeline.validation import require_explicit_method
from fdd_cli.runs.data_files import read_manifest, write_manifest
from fdd_cli.runs.directory import RunDirectory
from fdd_cli.runs.metrics_logger import write_metrics
from fdd_cli.runtime.distributed import run_on_rank_zero
from fdd_cli.schemas.annotations import Change, Move
from fdd_cli.schemas.runs import REWEIGHTED_PREFIX, CandidateScores, TrainReport
from fdd_cli.uncertainty.error_estimation import ErrorEstimator
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.files import write_bytes
from fdd_cli.utils.progress import log_info

_MAX_REPORTED_CHANGES = 100
#: What a fine-tuned run passes to a child that freezes its backbone. The rest comes from the `frozen` preset.
_INHERITED_SETTINGS = ["source", "channels", "holdout", "seed", "backbone", "weights", "image_size", "crop", "width"]
_INHERITED_SETTINGS += [*INFERENCE_SETTINGS, "open_set", "threads", "checkpoint_seconds"]


def _rename_backbone(images: FeatureSet, old_name: str, new_name: str) -> FeatureSet:
    """Return `images` with only the features of the backbone `old_name`, under `new_name`."""
    return replace(images, features={new_name: images.features[old_name]})


class ParentLoader(DataLoader):
    def __init__(self, parent: StoredRun, requested: RunSpec, overrides: Mapping[str, Any], label_budget: int) -> None:
        """`requested` holds the child's target and labels file, if any, and `overrides` its other settings."""
        self.parent, self.device_context, self.parent_report = (
            parent,
            parent.device_context,
            parent.directory.read_report(),
        )
        self.features, self.overrides, self.skipped = RunFeatures(parent), overrides, parent.skipped
        old_references, stored = parent.spec.data.target, parent.stored
        if not requested.data.target and (missing := [ref for ref in old_references if not parent.is_available(ref)]):
            raise InputError(f"The run's target, {missing[0]}, is not here. Give its new location with --target.")
        datasets = [parent.open_dataset(reference) for reference in requested.data.target or old_references]
        references, self.target = (
            [dataset.reference for dataset in datasets],
            concatenate_datasets(datasets, parent.classes),
        )
        self.target_samples = [sample._replace(label=None) for sample in sort_by_content(self.target.samples)]
        self.manifest = read_manifest(parent.directory)
        self.path_index = PathIndex.from_record(self.manifest, old_references, self.target)
        is_same_target = np.array_equal(self.manifest["target"], stack_fingerprints(self.target_samples))
        if not (is_same_target or requested.data.target):
            log_info(f"The images of {self.target.reference} have changed, so the candidates are fitted to it again.")

        settings = parent.spec.to_settings() | {"skip_bad": parent.spec.data.skip_bad or bool(parent.skipped)}
        #: Whether the recipe runs again. Otherwise the parent's candidates are reused.
        self.retrains = not is_same_target or any(
            overrides.get(key, settings[key]) != settings[key] for key in RETRAINING_SETTINGS
        )
        if self.retrains and not parent.spec.model.frozen:
            settings = resolve_settings({key: settings[key] for key in _INHERITED_SETTINGS}, "frozen").to_settings()
        settings |= {"add_classes": False, **overrides, "data_root": settings["data_root"]}
        self.spec = validate_settings(settings | {"target": references, "labels": requested.annotation.labels})
        if self.retrains:
            require_explicit_method(self.spec, overrides)
        earlier_targets = [
            ref for ref in dict.fromkeys([*old_references, *stored.earlier_targets]) if ref not in references
        ]
        self.metadata = {
            "parent": os.path.abspath(parent.directory.path),
            "parent_digest": hashlib.sha256(parent.directory.report_file.read_bytes()).hexdigest(),
            "label_budget": label_budget,
            "earlier_targets": earlier_targets,
            "class_texts": stored.class_texts,
            "tones": None if stored.tones is None else stored.tones | serialize_ranges(datasets),
        }

        #: Images of earlier targets that get their first label now.
        self.earlier_samples: list[Sample] = []
        annotations, file = parent.annotations, self.spec.annotation.labels
        if file:
            annotations, self.earlier_samples = self._read_labels_file(Path(file), earlier_targets)
        if label_budget:
            annotations = annotations.merge(annotate_from_directories(parent, self.target, label_budget, annotations))
        annotations = infer_selections(annotations, self._iterate_query_orders(annotations))
        if (
            file
            and not self.retrains
            and references == old_references
            and not annotations.count_new_labels(parent.annotations)
        ):
            raise InputError(
                f"Nothing is new: {parent.directory.path} has already learnt every label in {file}, so no run was "
                "made. Save your new labels to that file, or pick more images with `fdd label`."
            )
        with self.device_context.use_idle_cpus() as context:
            self.annotations = annotations.add_near_duplicates(self.target, context.threads)

    def _read_labels_file(self, file: Path, earlier_targets: list[str]) -> tuple[AnnotationSet, list[Sample]]:
        """Return the parent's labels with those of `file`, and the newly labelled images of `earlier_targets`."""
        parent, opened = self.parent, list[Dataset]()

        def iterate_datasets() -> Iterator[Dataset]:
            yield self.target
            for reference in filter(parent.is_available, earlier_targets):
                # Its rows are then rejected by number, which says more than why an old directory is unreadable.
                with suppress(InputError):
                    opened.append(parent.open_dataset(reference))
                    yield opened[-1]

        merged = read_annotations(
            file, iterate_datasets(), parent.annotations, self.path_index, self.spec.annotation.add_classes
        )
        known = {sample.fingerprint for sample in merged.find_samples(self.target)} | {
            e.key for e in parent.annotations.labelled
        }
        found = {sample.fingerprint: sample for dataset in opened for sample in merged.find_samples(dataset)}
        samples = [sample for key, sample in found.items() if key not in known]
        return merged.add_descriptors(samples, self.device_context.threads) if samples else merged, samples

    def _iterate_query_orders(self, annotations: AnnotationSet) -> Iterator[QueryOrder]:
        """Yield the orders in which the parent and its ancestors would have offered images, the cheapest first."""
        yield get_sample_order(sample.fingerprint for sample in self.target.eval_samples)
        yield from iterate_next_queries(self.features, self.target, annotations)
        if self.parent.annotations.entries:
            learner = ActiveLearner(
                self._label_free_models.selected, self._sample, self.spec.annotation, self.device_context
            )
            yield select_first_queries(learner, annotations, self.spec.data.seed)
        if self.retrains:
            yield get_sample_order(row.tobytes() for row in self.manifest["target"])

    @cached_property
    def _sample(self) -> AdaptationData:
        return drop_added_classes(self.features.sample, len(self.parent.stored.source_classes))

    @cached_property
    def _label_free_models(self) -> CandidateModels:
        """The parent's models as they were before any label."""
        report, classes, models = self.parent_report, self.parent.stored.source_classes, self.parent.models
        head = Ensemble(
            models.selected.head.members, report.labels.shares_before if report.labels else report.selection.shares
        )
        others = (Classifier(model.backbone, model.head, classes) for model in models.others)
        return CandidateModels(Classifier(models.selected.backbone, head, classes), others)

    @cached_property
    def backbone(self) -> Backbone:
        if not self.retrains:
            return self.parent.model.backbone
        # The child starts from this backbone as another run starts from a pretrained one.
        backbone = copy.copy(self.parent.model.backbone)
        backbone.name = PRETRAINED
        return backbone

    @property
    def text_embeddings(self) -> Tensor | None:
        """The weights of the parent's zero-shot classifier, so that no text tower is needed."""
        member = self.parent.model.head.members.get(ZERO_SHOT)
        return member.head.weight.detach().cpu() if member and isinstance(member.head, nn.Linear) else None

    @property
    def uses_features(self) -> bool:
        return self.spec.model.frozen

    def encode_samples(self, samples: Sequence[Sample], description: str) -> FeatureSet:
        if self.retrains:
            return super().encode_samples(samples, description)
        inputs, fingerprints = self.parent.load_inputs(samples, f"Encoding {description}"), stack_fingerprints(samples)
        return (
            FeatureSet({}, fingerprints, pixels=inputs)
            if inputs.holds_pixels
            else FeatureSet({self.backbone.name: inputs}, fingerprints)
        )

    def load_data(self) -> AdaptationData:
        data = self._sample.map(
            lambda images: _rename_backbone(images, self.parent.model.backbone.name, self.backbone.name)
        )
        return replace(data, target=self.encode_samples(self.target_samples, "the target"))

    def write_inputs(self, run: RunDirectory) -> None:
        path_index = self.path_index.update_for(self.target_samples)
        write_manifest(
            run, self.manifest | {"target": stack_fingerprints(self.target_samples)} | path_index.to_record()
        )
        if self.parent.directory.validation_file.is_file():
            write_bytes(run.validation_file, self.parent.directory.validation_file.read_bytes())

    def fit_candidates(self, data: AdaptationData, evaluator: Evaluator, run: RunDirectory) -> FitResult:
        if self.retrains:
            return super().fit_candidates(data, evaluator, run)
        models, report, head = self._label_free_models, self.parent_report, self._label_free_models.selected.head
        # The parent's target accuracies counted images that are now annotated. Only the candidates on the selected
        # backbone are scored again, since the others would need the whole target encoded.
        records = [record | {"target_accuracy": None} for record in self.parent.directory.read_metrics()]
        run_on_rank_zero(lambda: write_metrics(run, records))
        scores = {name: old.model_copy(update={"target_accuracy": None}) for name, old in report.candidates.items()}
        for name in head.members:
            scores[name] = CandidateScores(**evaluator.score_model(models.selected.select_member(name)))
        reason = report.selection.reason.removeprefix(REWEIGHTED_PREFIX)
        selection = report.selection.model_copy(
            update={"shares": head.weights, "kept": head.top_member, "reason": reason}
        )
        return FitResult(models, selection, self._sample, records, scores)

    def load_annotations(self, result: FitResult) -> tuple[AnnotationSet, FeatureSet]:
        """Images of this target are encoded, and those of earlier targets are translated to it."""
        name, config, context = self.parent.model.backbone.name, self.spec.annotation, self.device_context
        current, new_earlier = (
            self.features.load_features(samples, "the labelled images", [name] if self.retrains else self.parent.models)
            for samples in (self.annotations.find_samples(self.target), self.earlier_samples)
        )
        earlier = list(filter(None, (self.features.annotated, new_earlier)))
        if self.retrains:
            old = ActiveLearner(self.parent.model, self.features.sample, config, context)
            new = ActiveLearner(result.models.selected, result.sample, config, context)
            current = _rename_backbone(current, name, PRETRAINED)
            earlier = [old.transfer_features(images, new, self.spec.selection.slight_shift) for images in earlier]
        annotated = reduce(FeatureSet.concatenate, earlier, current)
        return self.annotations, annotated.select_fingerprints(entry.key for entry in self.annotations.labelled)

    def complete_report(
        self, report: TrainReport, result: FitResult, evaluator: Evaluator, predicted: np.ndarray
    ) -> TrainReport:
        """Add the comparison with the parent's model, and the `fdd adapt` command."""
        parent, classes, name = self.parent, self.annotations.classes, self.parent.model.backbone.name
        before = parent.get_class_names(
            evaluator.predict_target(Classifier(self.backbone, parent.model.head, parent.classes.names)).labels
        )
        after = (classes.names[index] if index >= 0 else classes.unknown_label for index in predicted.tolist())
        pairs = Counter(zip(before, after, strict=True)).most_common()
        moves = [Move(before=old, after=new, count=count) for (old, new), count in pairs if old != new]
        images = result.sample.target.subset(self.annotations.get_unannotated_mask(result.sample.target.fingerprints))
        estimator = ErrorEstimator(
            parent.models, self.features.sample, _rename_backbone(images, self.backbone.name, name), self.device_context
        )
        indices = {label: index for index, label in enumerate(classes.names)}
        change = Change(
            parent=str(parent.directory.path),
            new_labels=self.annotations.count_new_labels(parent.annotations),
            is_retrained=self.retrains,
            count=len(before),
            changed=sum(move.count for move in moves),
            moves=moves[:_MAX_REPORTED_CHANGES],
            error_estimate_before=1 - float(estimator.predictions.confidence.mean()) if images else None,
            error_estimate_after=report.verdict.error_estimate if report.verdict else None,
            accuracy_before=compute_accuracy(
                np.array([indices.get(label, UNKNOWN) for label in before]), evaluator.labels.indices
            ),
        )
        settings = self.spec.to_settings() | self.metadata
        keys = ["target", *self.overrides, *filter(settings.get, ("labels", "label_budget"))]
        command = shlex.join(["fdd", "adapt", settings["parent"], *format_flags({key: settings[key] for key in keys})])
        source = report.source.model_copy(update={"count": self.parent_report.source.count})
        return report.model_copy(update={"change": change, "command": command, "source": source})
