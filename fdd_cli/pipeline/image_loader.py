"""The data loader of `train`, which reads the source and the target from image files."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from fdd_cli.adaptation.zero_shot import embed_class_texts
from fdd_cli.annotation.active_learner import ActiveLearner
from fdd_cli.config.run_spec import RunSpec
from fdd_cli.data import near_duplicates
from fdd_cli.data.annotations.annotation_set import AnnotationSet
from fdd_cli.data.annotations.loading import read_annotations
from fdd_cli.data.annotations.path_index import PathIndex
from fdd_cli.data.annotations.selection import QueryOrder, get_sample_order, infer_selections
from fdd_cli.data.catalog.registry import get_data_root
from fdd_cli.data.classes import UNKNOWN, UNLABELLED, Classes
from fdd_cli.data.concatenation import concatenate_datasets
from fdd_cli.data.dataset import Dataset, Sample
from fdd_cli.data.intensity_ranges import serialize_ranges
from fdd_cli.data.readers.descriptions import get_class_texts
from fdd_cli.data.readers.resolver import open_dataset
from fdd_cli.data.scan import require_readable
from fdd_cli.data.split import sort_by_content, split_validation, stack_fingerprints
from fdd_cli.features.extraction import extract_features
from fdd_cli.features.feature_set import AdaptationData, FeatureSet
from fdd_cli.models.backbones.backbone import Backbone, is_pretrained
from fdd_cli.models.backbones.pretrained import load_pretrained_backbone
from fdd_cli.pipeline.data_loader import DataLoader, FitResult, describe_changes
from fdd_cli.pipeline.queries import select_first_queries
from fdd_cli.pipeline.run_writer import RunWriter
from fdd_cli.pipeline.validation import uses_class_names
from fdd_cli.runs.data_files import read_manifest, write_manifest
from fdd_cli.runs.directory import RunDirectory
from fdd_cli.runs.model_files import load_run_backbone
from fdd_cli.runtime.device import DeviceContext
from fdd_cli.runtime.distributed import run_on_rank_zero
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.files import write_csv
from fdd_cli.utils.progress import log_info
from fdd_cli.utils.text import format_list


def collect_labelled_samples(sources: list[Dataset], classes: Classes) -> tuple[list[Sample], np.ndarray]:
    """Return the labelled images of `sources`, sorted by content, and their class indices."""
    samples: list[Sample] = []
    for dataset in sources:
        indices = classes.match(dataset, dataset.samples).indices
        if np.all(indices == UNLABELLED) or np.any(indices == UNKNOWN):
            raise InputError(
                f"The source {dataset.reference} has no labels, or numbers that no other source explains. "
                "Put its images in one subdirectory per class, or list them with class names."
            )
        if unlabelled := [sample.path for sample in dataset.samples if sample.label is None]:
            log_info(f"Leaving out {len(unlabelled)} source image(s) without a label: {format_list(unlabelled, 3)}")
        pairs = zip(dataset.samples, indices.tolist(), strict=True)
        samples += [sample._replace(label=classes.names[index]) for sample, index in pairs if index >= 0]
    index_by_name = {name: index for index, name in enumerate(classes.names)}
    samples = sort_by_content(sorted(samples, key=lambda sample: sample.label or ""))
    return samples, np.array([index_by_name[sample.label or ""] for sample in samples])


class ImageLoader(DataLoader):
    def __init__(self, spec: RunSpec, device_context: DeviceContext, writer: RunWriter) -> None:
        self.device_context, self.writer, config, descriptions = (
            device_context,
            writer,
            spec.data,
            spec.zero_shot.descriptions,
        )
        sources, targets = (
            [open_dataset(ref, config.data_root) for ref in refs] for refs in (config.source, config.target)
        )
        # The stored spec must identify its inputs from any working directory.
        self.spec = spec = spec.with_overrides(
            source=[dataset.reference for dataset in sources],
            target=[dataset.reference for dataset in targets],
            data_root=get_data_root(config.data_root),
            descriptions=descriptions and Path(descriptions).expanduser().absolute(),
            out=None,
        )
        Classes.from_datasets(sources)  # Rejects an unlabelled source before any image is decoded.
        with device_context.use_idle_cpus() as context:
            sizes, datasets = (spec.model.resize_size, near_duplicates.DECODED_SIZE), [*sources, *targets]
            self.skipped = require_readable(datasets, context.threads, config.skip_bad, sizes=sizes, bands=config.bands)
            classes = Classes.from_datasets(sources)
            self.source, self.labels = collect_labelled_samples(sources, classes)
            self.target = concatenate_datasets(targets, classes)
            self.target_samples = [sample._replace(label=None) for sample in sort_by_content(self.target.samples)]
            texts = get_class_texts(classes.names, spec.zero_shot.descriptions) if uses_class_names(spec) else []
            self.metadata, annotations = (
                {"class_texts": texts, "tones": serialize_ranges(datasets)},
                AnnotationSet(classes),
            )
            if file := spec.annotation.labels:
                annotations = read_annotations(
                    Path(file), [self.target], annotations, PathIndex(), spec.annotation.add_classes
                )
            self.annotations = annotations.add_near_duplicates(self.target, context.threads)

    @cached_property
    def backbone(self) -> Backbone:
        hashes = self.writer.previous and self.writer.previous.frozen_weights
        return load_run_backbone(self.spec.model, hashes) if hashes else load_pretrained_backbone(self.spec.model)

    @cached_property
    def text_embeddings(self) -> Tensor | None:
        return embed_class_texts(self.backbone, texts) if (texts := self.metadata["class_texts"]) else None

    @cached_property
    def is_validation(self) -> np.ndarray:
        """The mask of the source's validation split. Near-duplicates stay on one side of it."""
        config, max_ratio = self.spec.data, self.spec.data.look_alike_gap
        if self.writer.previous and self.writer.run.data_file.is_file():
            # Another device or version might not draw the same split again.
            manifest = read_manifest(self.writer.run)
            keys = {row.tobytes() for row in manifest["source"][manifest["held_out"]]}
            return np.array([sample.fingerprint in keys for sample in self.source])
        if not config.holdout:
            return np.zeros(len(self.source), bool)
        # The features of an untrained network say little about an image's content. Every rank extracts a part.
        features = None
        if self.uses_features and is_pretrained(self.spec.model):
            features = extract_features(self.source, self.backbone, self.device_context, "Encoding the source")

        def draw_split() -> np.ndarray:
            pairs = [near_duplicates.find_thumbnail_duplicates(self.source, context.threads, max_ratio)]
            if features is not None:
                pairs.append(near_duplicates.find_feature_duplicates(features, max_ratio))
            return split_validation(
                self.source, self.labels, config.holdout, config.seed, near_duplicates.DuplicatePairs.merge(pairs)
            )

        with self.device_context.use_idle_cpus() as context:
            return run_on_rank_zero(draw_split)

    def load_data(self) -> AdaptationData:
        # A missing text tower must fail before the images are encoded.
        _, is_validation = self.text_embeddings, self.is_validation
        source = replace(self.encode_samples(self.source, "the source"), labels=torch.from_numpy(self.labels))
        target = self.encode_samples(self.target_samples, "the target")
        return AdaptationData.from_split(source, is_validation, target, len(self.annotations.source_classes.names))

    def write_inputs(self, run: RunDirectory) -> None:
        manifest = {"source": stack_fingerprints(self.source), "labels": self.labels, "held_out": self.is_validation}
        manifest["target"] = stack_fingerprints(self.target_samples)
        write_manifest(run, manifest | PathIndex().update_for(self.target_samples).to_record())
        rows = ((self.source[i].path, self.source[i].label) for i in np.flatnonzero(self.is_validation))
        write_csv(run.validation_file, ["path", "label"], sorted(rows))

    def list_source_changes(self, manifest: dict[str, np.ndarray], classes: list[str]) -> list[str]:
        before = [(row.tobytes(), classes[i]) for row, i in zip(manifest["source"], manifest["labels"], strict=True)]
        return describe_changes("source", before, self.source)

    def load_annotations(self, result: FitResult) -> tuple[AnnotationSet, FeatureSet]:
        def iterate_query_orders() -> Iterator[QueryOrder]:
            """Yield the orders in which the same run without labels would have offered images."""
            yield get_sample_order(sample.fingerprint for sample in self.target.eval_samples)
            learner = ActiveLearner(result.models.selected, result.sample, self.spec.annotation, self.device_context)
            yield select_first_queries(learner, self.annotations, self.spec.data.seed)

        annotated = self.encode_samples(self.annotations.find_samples(self.target), "the labelled images")
        for model in result.models.values():
            annotated = annotated.add_backbone(model.backbone, self.device_context)
        return infer_selections(self.annotations, iterate_query_orders()), annotated
