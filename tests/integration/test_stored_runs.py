"""Runs are self-contained, and released formats stay readable.

Never regenerate the fixtures: released versions wrote them.
"""

import json
import shutil
from pathlib import Path

import pytest

from tests.support.cli import FINE_TUNED_ARGS, RESNET_ARGS, run_fdd, run_train
from tests.support.files import PROJECT_ROOT, read_csv

FORMAT_1 = PROJECT_ROOT / "tests" / "fixtures" / "format-1"
FORMAT_2 = PROJECT_ROOT / "tests" / "fixtures" / "format-2"


def read_run_files(run):
    return {file.name: file.read_bytes() for file in Path(run).iterdir()}


@pytest.fixture
def local_datasets(source, target):
    shutil.copytree(source, "studio")
    shutil.copytree(target, "field")


def assert_same_predictions(run, fixture, tolerance):
    run_fdd("predict", run, "field", "--out", "actual.csv").assert_ok()
    for expected, actual in zip(read_csv(fixture / "predictions.csv"), read_csv("actual.csv"), strict=True):
        assert actual["path"].endswith(expected["path"])
        assert actual["label"] == expected["label"]
        for column in expected.keys() & {"confidence", "novelty"}:
            assert float(actual[column]) == pytest.approx(float(expected[column]), abs=tolerance)


def read_losses(run):
    return [json.loads(line)["loss"] for line in (run / "metrics.jsonl").read_text().splitlines()]


def test_checksum_detects_zeroed_bytes_in_the_model(run, target):
    file = shutil.copytree(run, Path("copy")) / "model.safetensors"
    content = file.read_bytes()
    file.write_bytes(content[:-2000] + bytes(1000) + content[-1000:])
    run_fdd("predict", "copy", target).assert_error("model.safetensors", "checksum")


@pytest.mark.parametrize("defaults", [FINE_TUNED_ARGS, RESNET_ARGS], ids=["trained", "frozen"])
def test_run_works_without_its_datasets_and_the_cache(local_datasets, defaults, monkeypatch):
    trained = run_train("studio", "field", "--holdout", 0.3, "--json", defaults=defaults).parse_json()
    before = run_fdd("bound", "run", "--json").parse_json()
    shutil.rmtree("studio")
    shutil.move("field", "elsewhere")
    shutil.move("run", "moved")
    monkeypatch.setenv("FDD_CACHE_DIR", "empty")
    after = run_fdd("bound", "moved", "--json").parse_json()
    assert after["target_error_bound"] == before["target_error_bound"]
    assert after["oracle"] is None
    run_fdd("eval", "moved").assert_error("is not here", "--data")
    assert (
        run_fdd("eval", "moved", "--data", "elsewhere", "--json").parse_json()["accuracy"]
        == trained["target"]["accuracy"]
    )


def test_frozen_backbone_is_stored_once(source, target):
    assert len(run_train(source, target, "--json", defaults=RESNET_ARGS).parse_json()["candidates"]) > 4
    matching_files = [name for name, content in read_run_files("run").items() if b".backbone.parts.0.mean" in content]
    assert matching_files == ["model.safetensors"]
    assert read_run_files("run")[matching_files[0]].count(b".backbone.parts.0.mean") == 1


def test_format_1_supports_predict_resume_eval_and_bound():
    run = shutil.copytree(FORMAT_1 / "run", Path("run"))
    run_fdd("predict", run, "demo/handwritten", "--out", "now.csv").assert_ok()
    for expected, actual in zip(read_csv(FORMAT_1 / "predictions.csv"), read_csv("now.csv")[:20], strict=True):
        assert (actual["path"], actual["label"]) == (expected["path"], expected["label"])
        assert float(actual["confidence"]) == pytest.approx(float(expected["confidence"]), abs=1e-3)
    report = run_fdd("train", "--resume", "--out", run, "--json").parse_json()
    assert run_fdd("eval", run, "--json").parse_json()["accuracy"] == pytest.approx(
        report["target"]["accuracy"], abs=0.002
    )
    assert run_fdd("bound", run, "--json").parse_json()["held_out"] == report["source"]["held_out"]


@pytest.mark.parametrize("name", ["frozen", "fine-tuned"])
def test_format_1_computes_missing_features_or_reports_the_missing_source(local_datasets, name):
    run = shutil.copytree(FORMAT_1 / name, Path("run"))
    assert_same_predictions(run, FORMAT_1 / name, 1e-4)
    assert run_fdd("bound", run, "--json").parse_json()["held_out"] == 45
    shutil.rmtree("studio")
    run_fdd("bound", run).assert_error("no sample of its source's features", "studio is not here")
    assert run_fdd("eval", run, "--json").parse_json()["accuracy"] == 1
    assert read_run_files(run) == read_run_files(FORMAT_1 / name)


@pytest.mark.parametrize("name", ["frozen", "fine-tuned", "frozen-labelled", "fine-tuned-labelled", "frozen-child"])
def test_format_2_supports_every_command_without_its_source(local_datasets, name):
    shutil.rmtree("studio")
    run = shutil.copytree(FORMAT_2 / name, Path("run"))
    stored = json.loads((run / "report.json").read_text(encoding="utf-8"))
    assert_same_predictions(run, FORMAT_2 / name, 1e-4)
    evaluation = run_fdd("eval", run, "--json").parse_json()
    assert evaluation["accuracy"] == pytest.approx(stored["target"]["accuracy"])
    assert evaluation["count"] == 120 - (stored["labels"]["left_out"] if stored["labels"] else 0)
    estimate = run_fdd("bound", run, "--json").parse_json()["verdict"]
    assert estimate["error_estimate"] == pytest.approx(stored["verdict"]["error_estimate"], abs=1e-3)
    child = run_fdd("adapt", run, "--label-budget", 6, "--out", "child", "--json").parse_json()
    assert child["labels"]["count"] == 6 + (stored["labels"]["count"] if stored["labels"] else 0)
    assert read_run_files(run) == read_run_files(FORMAT_2 / name)


@pytest.mark.parametrize(
    "fixture",
    [directory / name for directory in (FORMAT_1, FORMAT_2) for name in ("frozen", "fine-tuned")],
    ids=lambda fixture: f"{fixture.parent.name}-{fixture.name}",
)
def test_interrupted_run_resumes_to_the_uninterrupted_result(local_datasets, fixture):
    run = shutil.copytree(f"{fixture}-half", Path("run"))
    # Format 1 resumes with its stored settings even if the domains are given, because the presets have changed.
    domains = ("--source", "studio", "--target", "field") if fixture.parent == FORMAT_1 else ()
    resumed = run_fdd("train", "--resume", "--out", run, *domains).assert_ok()
    assert "Resuming the adapted model from step 16" in resumed.stdout
    assert read_losses(run) == pytest.approx(read_losses(fixture), abs=0.01)
    assert_same_predictions(run, fixture, 0.01)


def test_interrupted_format_2_run_resumes_with_its_labels(local_datasets):
    run = shutil.copytree(FORMAT_2 / "frozen-labelled-half", Path("run"))
    shutil.copy(FORMAT_2 / "labels.csv", "labels.csv")
    report = run_fdd("train", "--resume", "--out", run, "--json").parse_json()
    assert read_losses(run) == pytest.approx(read_losses(FORMAT_2 / "frozen-labelled"), abs=0.01)
    assert report["labels"]["per_class"] == {"back_pack": 4, "café": 4, "mug": 4}


@pytest.mark.parametrize("name", ["model.safetensors", "spec.json"])
def test_damaged_file_is_named_in_the_error(run, name):
    file = shutil.copytree(run, Path("copy")) / name
    file.write_bytes(file.read_bytes()[:-20])
    run_fdd("eval", "copy").assert_error(name, "damaged")


def test_newer_format_is_rejected_with_an_upgrade_hint(run):
    file = shutil.copytree(run, Path("copy")) / "spec.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 99, "novel": 1}))
    run_fdd("eval", "copy").assert_error("Upgrade fdd")
