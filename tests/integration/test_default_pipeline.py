"""Regression tests of the default pipeline on a seeded task with covariate shift and label shift.

Run `python -m tests.integration.test_default_pipeline` to update the expected values, only if the method changes.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import fdd_cli
from tests.support.datasets import list_pngs
from tests.support.files import PROJECT_ROOT

EXPECTED_FILE = PROJECT_ROOT / "tests" / "fixtures" / "default-pipeline.json"
SETTINGS = {"preset": "frozen", "backbone": "lenet", "image_size": 20, "steps": 60, "width": 32, "holdout": 0.25}
SETTINGS |= {"precision": "fp32", "device": "cpu", "evaluations": 1}
RUN_NAMES = ("unlabelled", "labelled", "corrected", "new-target")
#: Absolute tolerance. CPUs round differently, and training amplifies that.
TOLERANCE = 0.02


def write_domain(directory, class_counts, seed, gradient):
    """Write noisy images of a faint bar whose row gives the class. `gradient` brightens the top rows."""
    rng = np.random.default_rng(seed)
    for label, image_count in enumerate(class_counts):
        (directory / f"class{label}").mkdir(parents=True)
        for index in range(image_count):
            pixels = rng.integers(0, 110, (32, 32)) + np.linspace(gradient, 0, 32)[:, None]
            pixels[4 + 8 * label : 10 + 8 * label, 4:28] += rng.uniform(15, 60)
            Image.fromarray(pixels.astype(np.uint8)).save(directory / f"class{label}" / f"{index:03}.png")
    return directory


def write_labels(file, paths, selection):
    file.write_text(
        "path,label,selection\n" + "".join(f"{path},{Path(path).parent.name},{selection}\n" for path in paths)
    )
    return file


def summarize_run(report, target):
    model = fdd_cli.load(report.run)
    probabilities = model(fdd_cli.read_images(list_pngs(target)[::8], model)).exp().detach()
    return {
        "selected": report.selection.kept,
        "alignment": report.selection.alignment,
        "accuracy": report.target.accuracy,
        "error_estimate": report.verdict.error_estimate,
        "ensemble_weights": report.selection.shares,
        "candidate_accuracies": {name: scores.target_accuracy for name, scores in report.candidates.items()},
        "probabilities": [round(value, 4) for value in probabilities.flatten().tolist()],
    }


def run_pipeline(directory):
    """Train, add random labels, add user-selected labels, and adapt to a new target. Summarize each run."""
    source = write_domain(directory / "source", (80, 80, 80), seed=0, gradient=0)
    target = write_domain(directory / "target", (75, 50, 35), seed=1, gradient=80)
    new_target = write_domain(directory / "new", (40, 40, 40), seed=2, gradient=60)
    runs = {name: directory / name for name in RUN_NAMES}
    reports = [fdd_cli.train(source=source, target=target, out=runs["unlabelled"], **SETTINGS)]
    queries = fdd_cli.label(runs["unlabelled"], count=8, out=directory / "queries.csv").paths
    random_labels = write_labels(directory / "random.csv", list_pngs(target)[3::10], "random")
    reports.append(fdd_cli.adapt_run(runs["unlabelled"], labels=random_labels, out=runs["labelled"]))
    user_labels = write_labels(directory / "user.csv", list_pngs(target)[-32::8], "user")
    reports.append(fdd_cli.adapt_run(runs["labelled"], labels=user_labels, out=runs["corrected"]))
    reports.append(fdd_cli.adapt_run(runs["corrected"], target=new_target, out=runs["new-target"]))
    summaries = {name: summarize_run(report, target) for name, report in zip(RUN_NAMES, reports, strict=True)}
    return summaries | {"queries": [Path(path).relative_to(target).as_posix() for path in queries]}


@pytest.fixture(scope="module")
def actual(tmp_path_factory):
    return run_pipeline(tmp_path_factory.mktemp("pipeline"))


@pytest.fixture(scope="module")
def expected():
    return json.loads(EXPECTED_FILE.read_text())


@pytest.mark.parametrize("run_name", RUN_NAMES)
def test_candidates_selection_and_probabilities_are_unchanged(actual, expected, run_name):
    for key, value in expected[run_name].items():
        assert actual[run_name][key] == pytest.approx(value, abs=TOLERANCE), key


def test_queries_are_unchanged(actual, expected):
    assert actual["queries"] == expected["queries"]


def test_default_beats_source_only(actual):
    summary = actual["unlabelled"]
    assert summary["accuracy"] > summary["candidate_accuracies"]["source-only"] + 0.15


if __name__ == "__main__":
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as temporary_directory:
        EXPECTED_FILE.write_text(json.dumps(run_pipeline(Path(temporary_directory).resolve()), indent=1) + "\n")
