"""Confidence, novelty and `--open-set`."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import fdd_cli
from fdd_cli.runs.data_files import read_feature_sample
from fdd_cli.runs.directory import RunDirectory
from fdd_cli.uncertainty.calibration import calibrate_with_annotations
from tests.support.cli import run_fdd, run_train
from tests.support.datasets import CLASSES, add_unknown_classes, list_pngs, make_dataset
from tests.support.files import read_csv


def predict_rows(run, domain):
    run_fdd("predict", run, domain, "--out", "p.csv").assert_ok()
    return read_csv("p.csv")


def get_column(rows, name):
    return np.array([float(row[name]) for row in rows])


@pytest.fixture(scope="module")
def open_set_run(tmp_path_factory):
    """An open-set run with a source class named `None`, its target with 25% unknown images, and its report."""
    root, classes = tmp_path_factory.mktemp("open"), ("None", *CLASSES[1:])
    source, target = (
        make_dataset(root / "s", 50, classes=classes),
        make_dataset(root / "t", 30, seed=1, classes=classes),
    )
    add_unknown_classes(target / "vertical", 30)
    report = run_train(source, target, "--open-set", "--steps", 40, "--json", out=root / "run").parse_json()
    return root / "run", target, report


def test_unknown_classes_get_low_confidence_and_high_novelty(run, target):
    known, unknown = predict_rows(run, target), predict_rows(run, add_unknown_classes(Path("unknown"), 10))
    assert get_column(known, "confidence").mean() > 0.7
    assert get_column(unknown, "confidence").max() < 0.5
    assert get_column(known, "novelty").max() < get_column(unknown, "novelty").min()
    assert {row["label"] for row in unknown} <= set(CLASSES)


def test_python_model_matches_predict_on_single_images(run, target):
    rows, model = predict_rows(run, target)[::40], fdd_cli.load(run)
    for row in rows:
        probabilities = model(fdd_cli.read_images([row["path"]], model)).exp().detach()
        assert float(probabilities.max()) == pytest.approx(float(row["confidence"]), abs=1e-3)
        assert 1 - float(probabilities.sum()) == pytest.approx(float(row["novelty"]), abs=1e-3)


def test_paper_presets_are_uncalibrated_and_still_get_a_tight_error_bound(source):
    target = make_dataset(Path("target"), 40, seed=1, shift=10)
    report = run_train(
        source, target, "--preset", "paper-digits", "--steps", 60, "--holdout", 0.4, "--json"
    ).parse_json()
    model = fdd_cli.load("run")
    assert model(fdd_cli.read_images(list_pngs(target)[:1], model)).exp().sum().item() == pytest.approx(1)
    estimate, error = report["verdict"], 1 - report["target"]["accuracy"]
    assert error <= estimate["error_bound"] < error + 0.35
    assert estimate["error_estimate"] == pytest.approx(error, abs=0.15)
    assert estimate["cannot_tell"] is None


def test_open_set_rejects_unknown_classes_under_a_label_distinct_from_every_class(open_set_run):
    run, target, report = open_set_run
    assert 25 <= report["selection"]["set_aside"] <= 40
    rows = predict_rows(run, target)
    rejected = [row for row in rows if row["label"] == "(none)"]
    assert sum("vertical" in row["path"] for row in rejected) >= 27
    assert len(rejected) <= 35
    assert all(row["confidence"] == row["novelty"] for row in rejected)
    assert any(r["label"] == "None" for r in rows)
    is_correct = [row["label"] == Path(row["path"]).parent.name.replace("vertical", "(none)") for row in rows]
    scores = run_fdd("eval", run, "--json").parse_json()
    assert scores["overall_accuracy"] == pytest.approx(np.mean(is_correct)) == report["target"]["overall_accuracy"]
    assert scores["h_score"] > 0.85
    assert (scores["count"], scores["overall_count"]) == (90, 120)
    assert run_fdd("bound", run, "--json").parse_json()["oracle"]["target_error"] == pytest.approx(
        1 - np.mean(is_correct)
    )
    run_fdd("export", run, "--out", "shipped", "--format", "torch").assert_ok()
    metadata = json.loads(Path("shipped/model.json").read_text())
    images = fdd_cli.read_images([row["path"] for row in rows], fdd_cli.load(run))
    novelty = 1 - torch.export.load("shipped/model.pt2").module()(images).sum(1)
    assert (novelty > metadata["novelty_threshold"]).tolist() == [row["label"] == metadata["no_class"] for row in rows]


def test_eval_counts_unknown_classes_as_errors(run, target):
    add_unknown_classes(shutil.copytree(target, Path("batch")) / "vertical", 40)
    scores = run_fdd("eval", run, "--data", "batch", "--json").parse_json()
    assert scores["overall_accuracy"] == pytest.approx(scores["accuracy"] * 120 / 160)
    assert scores["h_score"] == 0
    output = run_fdd("eval", run, "--data", "batch", "--quiet").assert_ok().stdout
    assert output.startswith(f"Accuracy: {scores['overall_accuracy']:.1%} of 160 images")


def test_annotations_that_contradict_predictions_reduce_confidence(run):
    model = fdd_cli.load(run)
    head, features = model.head, read_feature_sample(RunDirectory(run)).target.read(model.backbone.name)
    with torch.no_grad():
        uncalibrated = head.without_calibrator()(features).exp()
    predicted, is_representative = uncalibrated.argmax(1), torch.ones(len(features), dtype=torch.bool)
    labels = torch.where(torch.arange(len(features)) % 2 == 0, predicted, (predicted + 1) % 3)
    assert head(features).exp().amax(1).mean() > 0.7
    calibrate_with_annotations(head.calibrator, features, labels, is_representative, uncalibrated)
    assert head(features).exp().amax(1).mean().item() == pytest.approx(0.5, abs=0.12)
