"""A finished run, opened for the commands that read it."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from fdd_cli.config.run_spec import INFERENCE_SETTINGS, require_changeable
from fdd_cli.data.cache import ArrayView
from fdd_cli.data.classes import Classes, Labels
from fdd_cli.data.concatenation import concatenate_datasets
from fdd_cli.data.dataset import Dataset, Sample
from fdd_cli.data.intensity_ranges import apply_stored_ranges
from fdd_cli.data.readers.resolver import is_dataset_available, open_dataset
from fdd_cli.data.scan import require_readable
from fdd_cli.features.extraction import decode_lazily, extract_features
from fdd_cli.features.inference import Predictions, predict_rows
from fdd_cli.models.backbones.small_networks import SMALL_NETWORKS
from fdd_cli.models.candidates import CandidateModels
from fdd_cli.models.classifier import Classifier
from fdd_cli.runs.data_files import read_annotation_set
from fdd_cli.runs.directory import RunDirectory
from fdd_cli.runs.model_files import load_models
from fdd_cli.runtime.device import DeviceContext
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.progress import log_info

PathLike = str | Path


class StoredRun:
    """The run at `path`. In `spec`, this machine's defaults and `settings` replace the inference settings."""

    def __init__(self, path: PathLike, settings: Mapping[str, Any]) -> None:
        self.directory = RunDirectory(path)
        self.stored = stored = self.directory.read_spec()
        require_changeable(settings, INFERENCE_SETTINGS, "A stored run fixes its own")
        root = stored.spec.data.data_root
        defaults = {"device": "auto", "data_root": root if root and os.path.isdir(root) else None, "skip_bad": False}
        self.spec = spec = stored.spec.with_overrides(**defaults | dict(settings))
        self.classes, self.annotations = (
            Classes(stored.classes, stored.class_numbers),
            read_annotation_set(self.directory),
        )
        self.device_context = DeviceContext.from_config(spec.runtime, spec.model)
        self.skipped: dict[str, str] = {}
        self._has_explicit_root, self._references = (
            bool(settings.get("data_root")),
            (*spec.data.source, *spec.data.target),
        )
        # A small network computes features as fast as the images are decoded.
        self._caches_features = spec.model.frozen or spec.model.backbone not in SMALL_NETWORKS

    @cached_property
    def model(self) -> Classifier:
        return load_models(self.directory, self.directory.model_file)[0]

    @cached_property
    def models(self) -> CandidateModels:
        return CandidateModels(self.model, load_models(self.directory, self.directory.candidates_file))

    def is_available(self, reference: str) -> bool:
        return is_dataset_available(reference, self.spec.data.data_root)

    def open_dataset(self, reference: PathLike) -> Dataset:
        self.directory.require_file(self.directory.model_file)
        # Under the run's root, another list's paths could match training images of the same name.
        root, uses_root = (
            self.spec.data.data_root,
            self._has_explicit_root or os.path.abspath(reference) in self._references,
        )
        return self.scan_dataset(
            open_dataset(str(reference), root if uses_root else None, root, known_classes=self.classes.names)
        )

    def scan_dataset(self, dataset: Dataset) -> Dataset:
        """Validate and hash the images of `dataset`, assign the run's intensity ranges, and return it."""
        # A run that skipped bad images of its own datasets continues to skip them there.
        skip = self.spec.data.skip_bad or (dataset.reference in self._references and self.stored.spec.data.skip_bad)
        sizes, threads, bands = [self.spec.model.resize_size], self.device_context.threads, self.spec.data.bands
        self.skipped |= require_readable([dataset], threads, skip, fit_ranges=False, sizes=sizes, bands=bands)
        apply_stored_ranges(dataset, self.stored.tones)
        return dataset

    def open_target(self, data: PathLike | None = None) -> Dataset:
        """Open `data`, or by default the run's targets as one dataset."""
        if data:
            return self.open_dataset(data)
        for reference in self.spec.data.target:
            if os.path.isabs(reference) and not self.is_available(reference):
                raise InputError(f"The run's target, {reference}, is not here. Give its new location with --data.")
        return concatenate_datasets([self.open_dataset(reference) for reference in self.spec.data.target], self.classes)

    def exclude_annotated(self, dataset: Dataset) -> Dataset:
        """Return `dataset` without the evaluation images whose labels trained the model. Every metric uses this."""
        rest = self.annotations.add_near_duplicates(dataset, self.device_context.threads).exclude_from_evaluation(
            dataset
        )
        if not rest.eval_samples:
            raise InputError(
                f"Every image of {dataset.reference} trained the model with its label, so none can evaluate it. "
                "Give other images with --data."
            )
        if count := len(dataset.eval_samples) - len(rest.eval_samples):
            log_info(f"Leaving out {count:,} image(s) that trained the model with their label, or are copies of those.")
        return rest

    def load_inputs(self, samples: Sequence[Sample], description: str, model: Classifier | None = None) -> ArrayView:
        """Return the cached features or the lazily decoded pixels of `samples`, by default for the selected model."""
        backbone = (model or self.model).backbone
        if self._caches_features:
            return extract_features(samples, backbone, self.device_context, description)
        return decode_lazily(samples, backbone, self.device_context)

    def predict(self, dataset: Dataset) -> Predictions:
        name = Path(dataset.reference).name
        inputs = self.load_inputs(dataset.eval_samples, f"Encoding {name}")
        return predict_rows(
            self.model, inputs, self.device_context, "" if self._caches_features else f"Classifying {name}"
        )

    def match_labels(self, dataset: Dataset) -> Labels:
        return self.classes.match(dataset, dataset.eval_samples)

    def get_class_names(self, indices: np.ndarray) -> list[str]:
        return [self.classes.names[index] if index >= 0 else self.classes.unknown_label for index in indices]
