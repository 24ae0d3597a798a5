"""`fdd export`."""

import errno
import json
import os
import shutil
import sys
import zipfile
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch

import fdd_cli
from fdd_cli.runs.data_files import read_feature_sample
from fdd_cli.runs.directory import RunDirectory
from fdd_cli.utils.files import write_csv
from fdd_cli.utils.outputs import OutputFile
from tests.support.cli import FROZEN_ARGS, RESNET_ARGS, run_fdd, run_train
from tests.support.datasets import list_pngs
from tests.support.files import PROJECT_ROOT, read_csv


def load_exported_model(export_format):
    if export_format == "torch":
        program = torch.export.load("shipped/model.pt2").module()
        return lambda images: program(images).numpy()
    session = pytest.importorskip("onnxruntime").InferenceSession("shipped/model.onnx")
    return lambda images: session.run(None, {"images": images.numpy()})[0]


def find_local_paths(export_directory, directories):
    """Return the exported files and archive members that contain one of `directories` or a stack trace."""
    contents = {file.name: file.read_bytes() for file in Path(export_directory).iterdir()}
    with zipfile.ZipFile(Path(export_directory, "model.pt2")) as archive:
        contents |= {name: archive.read(name) for name in archive.namelist()}
    patterns = [b'.py", line', b'.py\\", line', *(os.fsencode(directory) + b"/" for directory in directories)]
    return [name for name, content in contents.items() if any(pattern in content for pattern in patterns)]


def test_export_counts_its_per_image_features(source, target):
    write_csv(Path("labels.csv"), ["path", "label"], [(path, path.parent.name) for path in list_pngs(target)[::30]])
    run_train(source, target, "--labels", "labels.csv", "--steps", 10, defaults=FROZEN_ARGS).assert_ok()
    expected = {"source": len(read_feature_sample(RunDirectory("run")).source), "target": 120, "labelled": 4}
    output = " ".join(run_fdd("export", "run", "--format", "torch").assert_ok().stdout.split())
    assert f"feature vectors of {expected['source']} source, 120 target and 4 labelled" in output
    assert json.loads(Path("run/export/model.json").read_text())["per_image_features"] == expected


def test_uncalibrated_export_holds_no_per_image_features(source, target):
    run_train(source, target, "--no-calibrate").assert_ok()
    report = run_fdd("export", "run", "--format", "torch", "--json").parse_json()
    assert report["per_image_features"] == {"source": 0, "target": 0, "labelled": 0}


@pytest.mark.parametrize("frozen", [False, True])
def test_exports_agree_with_predict_at_any_batch_size_and_hold_no_local_path(run, source, target, frozen, subtests):
    if frozen:
        run_train(
            source, target, "--backbone", "test_vit", "--crop", 0.8, "--precision", "fp32", defaults=RESNET_ARGS
        ).assert_ok()
        run = "run"
    run_fdd("export", run, "--out", "shipped").assert_ok()
    assert find_local_paths("shipped", [PROJECT_ROOT, sys.prefix, sys.base_prefix, source.parents[1]]) == []
    run_fdd("predict", run, target, "--out", "p.csv").assert_ok()
    rows, classes = read_csv("p.csv")[::17], json.loads(Path("shipped/model.json").read_text())["classes"]
    images = fdd_cli.read_images([row["path"] for row in rows], fdd_cli.load(run))
    for export_format, size in product(("torch", "onnx"), (1, len(rows))):
        with subtests.test(kind=export_format, size=size):
            output = load_exported_model(export_format)(images[:size])
            assert [classes[i] for i in output.argmax(1)] == [row["label"] for row in rows[:size]]
            np.testing.assert_allclose(output.max(1), [float(row["confidence"]) for row in rows[:size]], atol=1e-4)


def test_stale_export_is_removed(run, source, target, monkeypatch):
    shutil.copytree(run, "run")
    run_fdd("export", "run", "--format", "torch").assert_ok()
    shutil.copytree("run/export", "shipped")
    OutputFile.from_path("shipped/model.onnx").write(b"the first model")
    run_train(source, target, "--overwrite").assert_ok()
    assert not Path("run/export").exists()
    run_fdd("export", "run", "--format", "torch", "--out", "shipped").assert_ok()
    assert sorted(file.name for file in Path("shipped").glob("model.*")) == ["model.json", "model.pt2"]

    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("fdd_cli.utils.outputs.write_bytes", raise_disk_full)
    run_fdd("export", "run", "--format", "torch", "--out", "shipped").assert_error("disk is full", status=1)
