"""The files that describe a run's images: their fingerprints, a sample of their features, and their annotations."""

import json
from collections.abc import Mapping

import numpy as np
import torch
from pydantic import BaseModel, ValidationError
from torch import Tensor

from fdd_cli.config.run_spec import format_validation_error
from fdd_cli.data.annotations.annotation_set import Annotation, AnnotationSet
from fdd_cli.data.classes import Classes
from fdd_cli.features.feature_set import AdaptationData, FeatureSet
from fdd_cli.runs.directory import RunDirectory
from fdd_cli.runs.tensor_files import read_tensors, write_tensors
from fdd_cli.utils.dicts import add_prefix, strip_prefix
from fdd_cli.utils.files import read_text

_SPLITS = ("source", "validation", "target")


class _StoredAnnotations(BaseModel):
    entries: list[Annotation]
    near_copies: list[str]


def read_manifest(run: RunDirectory) -> dict[str, np.ndarray]:
    """Return the fingerprints `source` and `target`, the source's `labels` and `held_out` mask, and the path index."""
    return {name: tensor.numpy() for name, tensor in read_tensors(run, run.data_file)[0].items()}


def write_manifest(run: RunDirectory, manifest: Mapping[str, np.ndarray]) -> None:
    write_tensors(run.data_file, {name: torch.tensor(array) for name, array in manifest.items()})


def serialize_features(images: FeatureSet) -> dict[str, Tensor]:
    tensors = {f"features.{name}": images.read(name) for name in images.features}
    tensors["fingerprints"] = torch.tensor(images.fingerprints)
    return tensors if images.labels is None else tensors | {"labels": images.labels}


def parse_features(tensors: Mapping[str, Tensor]) -> FeatureSet:
    features = strip_prefix("features.", tensors)
    return FeatureSet.from_features(features, tensors["fingerprints"].numpy(), tensors.get("labels"))


def write_feature_sample(run: RunDirectory, sample: AdaptationData) -> None:
    tensors = {"source_prior": sample.source_prior}
    for split in _SPLITS:
        tensors |= add_prefix(f"{split}.", serialize_features(getattr(sample, split)))
    write_tensors(run.features_file, tensors)


def read_feature_sample(run: RunDirectory) -> AdaptationData:
    tensors, _ = read_tensors(run, run.features_file)
    splits = {split: parse_features(strip_prefix(f"{split}.", tensors)) for split in _SPLITS}
    return AdaptationData(**splits, source_prior=tensors["source_prior"])


def write_annotation_set(run: RunDirectory, annotations: AnnotationSet) -> None:
    if annotations.entries:
        keys = sorted(map(bytes.hex, annotations.near_duplicates))
        run.write_json(run.annotations_file, _StoredAnnotations(entries=list(annotations.entries), near_copies=keys))


def read_annotation_set(run: RunDirectory) -> AnnotationSet:
    stored = run.read_spec()
    classes = Classes(stored.source_classes, stored.class_numbers)
    if not stored.has_hand_labels:
        return AnnotationSet(classes)
    run.require_file(run.annotations_file)
    try:
        content = _StoredAnnotations.model_validate(json.loads(read_text(run.annotations_file)))
        return AnnotationSet(classes, content.entries, frozenset(map(bytes.fromhex, content.near_copies)))
    except ValueError as error:
        cause = format_validation_error(error) if isinstance(error, ValidationError) else error
        raise run.make_damaged_error(run.annotations_file, cause) from error
