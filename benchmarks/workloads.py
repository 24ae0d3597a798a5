"""Workloads with two implementations, "reference" and "fdd". Each `make_*` function returns a function for one round.

Only the fdd implementation creates a DeviceContext, which changes process-wide settings.
"""

import csv
import os
import tempfile
from unittest import mock

import numpy as np
import torch

import fdd_cli
from benchmarks.conditions import list_images
from benchmarks.reference_loop import ReferenceLoop, extract_reference_features, predict_reference
from fdd_cli.data.dataset import Dataset, Sample
from fdd_cli.data.scan import require_readable
from fdd_cli.features.extraction import extract_features, load_pixels
from fdd_cli.features.feature_set import AdaptationData, FeatureSet
from fdd_cli.models.backbones.backbone import build_backbone
from fdd_cli.models.classifier import Classifier
from fdd_cli.models.ensemble import Ensemble, EnsembleMember
from fdd_cli.models.heads import Head
from fdd_cli.pipeline.stages.train_network import build_trainer
from fdd_cli.runtime.device import DeviceContext, select_device
from fdd_cli.training.trainer import _MAX_SEGMENT_STEPS


def scan_paths(paths):
    domain = Dataset("benchmark", [Sample(path, None) for path in paths])
    require_readable([domain], torch.get_num_threads(), skip_bad=False)
    return domain.samples


def sample_evenly(domain, count, temp_directory):
    """Return `count` evenly spaced (path, label) pairs of `domain`."""
    rows = list_images(domain, temp_directory)
    return rows[:: len(rows) // count][:count]


def build_untrained_task(spec, temp_directory):
    """Return an untrained model, the source's paths and labels, and the target's paths."""
    source, names = zip(*list_images(spec.data.source[0], temp_directory), strict=True)
    classes, labels = np.unique(names, return_inverse=True)
    backbone = build_backbone(spec.model)
    model = Classifier(
        backbone,
        Ensemble({"only": EnsembleMember(Head(spec.model, backbone.widths, len(classes)))}, {"only": 1}),
        list(classes),
    )
    return model, source, labels, [path for path, _ in list_images(spec.data.target[0], temp_directory)]


def make_training_workload(implementation, spec, count, temp_directory):
    """Train for `count` steps on cached pixels (fdd) or on files (reference)."""
    model, source, labels, target = build_untrained_task(spec, temp_directory)
    if implementation == "reference":
        loop = ReferenceLoop(spec, model, source, labels, target, select_device(spec.runtime.device))
        return lambda: [loop.step() for _ in range(count)]
    context = DeviceContext.from_config(spec.runtime, spec.model)

    def load_domain(paths, labels=None):
        pixels = load_pixels(scan_paths(paths), model.backbone, context, "")
        # The trainer does not read fingerprints.
        return FeatureSet({}, np.zeros((len(paths), 16), np.uint8), labels, pixels)

    source, is_validation = load_domain(source, torch.from_numpy(labels)), np.zeros(len(labels), bool)
    data = AdaptationData.from_split(source, is_validation, load_domain(target), len(model.classes))
    trainer = build_trainer(spec, model, data, context)

    def run_steps():
        end = trainer.completed_steps + count
        with mock.patch("fdd_cli.training.trainer._MAX_SEGMENT_STEPS", min(count, _MAX_SEGMENT_STEPS)):
            while trainer.completed_steps < end:
                trainer.run_segment(lambda step_count: None)
        assert trainer.completed_steps == end, "`count` must be a multiple of the segment length."

    return run_steps


def make_extraction_workload(implementation, spec, count, temp_directory):
    """Extract the features of `count` files, with an empty cache in every round."""
    backbone, paths = (
        build_backbone(spec.model),
        [path for path, _ in sample_evenly(spec.data.target[0], count, temp_directory)],
    )

    def run_optimized():
        os.environ["FDD_CACHE_DIR"] = tempfile.mkdtemp(dir=temp_directory)
        return extract_features(
            scan_paths(paths), backbone, DeviceContext.from_config(spec.runtime, spec.model), ""
        ).read()

    return (
        run_optimized
        if implementation == "fdd"
        else lambda: extract_reference_features(backbone, paths, select_device(spec.runtime.device))
    )


def make_prediction_workload(implementation, spec, count, temp_directory):
    """Write the predictions of `temp_directory`/run for `count` files to a CSV file, with an empty cache."""
    paths = [path for path, _ in sample_evenly(spec.data.target[0], count, temp_directory)]
    list_file, out = temp_directory / "listed.txt", temp_directory / f"{implementation}.csv"
    list_file.write_text("\n".join(paths))

    def run_optimized():
        os.environ["FDD_CACHE_DIR"] = tempfile.mkdtemp(dir=temp_directory)
        fdd_cli.predict(
            temp_directory / "run", list_file, out, device=spec.runtime.device, precision=spec.runtime.precision
        )

    def run_reference():
        labels, confidence = predict_reference(
            fdd_cli.load(temp_directory / "run"), paths, select_device(spec.runtime.device)
        )
        with out.open("w", newline="") as file:
            csv.writer(file).writerows(zip(paths, labels, confidence, strict=True))

    return run_optimized if implementation == "fdd" else run_reference
