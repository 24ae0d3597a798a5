"""`fdd train`."""

import json
import shlex
import shutil
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

import fdd_cli
from fdd_cli.training import batch_loader
from tests.support.cli import FINE_TUNED_ARGS, RESNET_ARGS, run_fdd, run_train
from tests.support.datasets import CLASSES, list_pngs, make_dataset
from tests.support.files import read_csv
from tests.support.runs import load_candidate_weights, read_model_bytes


def test_multiple_targets_are_concatenated_with_classes_matched_by_name(source, target):
    other = make_dataset(Path("other"), 10, seed=3, classes=[name.upper() for name in CLASSES])
    report = run_train(source, target, "--target", other, "--json").parse_json()
    assert report["target"]["count"] == 150
    assert report["target"]["domains"] == [str(target), str(other.absolute())]
    scores = run_fdd("eval", "run", "--json").parse_json()
    assert scores["per_class_count"] == dict.fromkeys(CLASSES, 50)
    assert scores["accuracy"] == report["target"]["accuracy"]
    settings = {
        flag[2:].replace("-", "_"): value
        for flag, value in zip(FINE_TUNED_ARGS[::2], FINE_TUNED_ARGS[1::2], strict=True)
    }
    fdd_cli.train(source=source, target=[other, target], out="again", **settings)
    assert read_model_bytes("again") == read_model_bytes("run")


def test_streaming_from_the_cache_gives_the_same_weights(source, target, monkeypatch):
    run_train(source, target, out="resident").assert_ok()
    monkeypatch.setattr(batch_loader, "_RESIDENT_BYTES", 0)
    run_train(source, target, out="streamed").assert_ok()
    assert read_model_bytes("streamed") == read_model_bytes("resident")


def test_tensorboard_logs_every_segment(source, target):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run_train(source, target, "--tensorboard").assert_ok()
    assert len(EventAccumulator("run/tensorboard").Reload().Scalars("adapted/divergence")) == 10


def test_demo_task_beats_source_only():
    args = ("--source", "demo/printed", "--target", "demo/handwritten", "--steps", 150, "--device", "cpu", "--json")
    result = run_fdd("train", *args)
    report = result.parse_json()
    assert result.stderr.startswith("Preset digits")
    assert report["target"]["accuracy"] > report["source_only"]["target_accuracy"] + 0.1
    assert {"spec.json", "model.safetensors", "metrics.jsonl", "report.json"} <= {
        f.name for f in Path(report["run"]).iterdir()
    }


@pytest.mark.parametrize("defaults", [FINE_TUNED_ARGS, RESNET_ARGS], ids=["trained", "frozen"])
def test_target_labels_and_the_cache_do_not_change_the_weights(source, target, defaults, tmp_path, monkeypatch):
    monkeypatch.setenv("FDD_CACHE_DIR", str(tmp_path / "cold"))
    files = list_pngs(target)
    for i, file in enumerate(files):
        for directory in (Path("flat"), Path("shuffled", files[i * 7 % len(files)].parent.name)):
            directory.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, directory / f"{i * 11 % len(files)}.png")
    run_train(source, target, defaults=defaults, out="cold-run").assert_ok()
    assert (
        run_train(source, "flat", "--json", defaults=defaults, out="flat-run").parse_json()["target"]["accuracy"]
        is None
    )
    run_train(source, "shuffled", defaults=defaults, out="shuffled-run").assert_ok()
    run_train(source, target, "--seed", 1, defaults=defaults, out="other-seed").assert_ok()
    assert (
        read_model_bytes("cold-run")
        == read_model_bytes("flat-run")
        == read_model_bytes("shuffled-run")
        != read_model_bytes("other-seed")
    )


def test_source_only_is_independent_of_the_target_and_is_the_reported_baseline(source, target):
    other = make_dataset(Path("other"), 5, seed=9, shift=30)
    source_only = run_train(source, target, "--method", "source-only", "--json", out="a").parse_json()
    run_train(source, other, "--method", "source-only", out="b").assert_ok()
    adapted = run_train(source, target, "--json", out="c").parse_json()
    assert all(
        torch.equal(load_candidate_weights("a", "source-only"), load_candidate_weights(run, "source-only"))
        for run in "bc"
    )
    assert source_only["target"]["accuracy"] == adapted["source_only"]["target_accuracy"]


def test_tiny_target_selects_the_source_only_model(source):
    report = run_train(source, make_dataset(Path("small"), 2, seed=3), "--json").parse_json()
    assert report["selection"]["kept"] == "source-only"
    run_train(source, "small", "--method", "source-only", out="alone").assert_ok()
    assert torch.equal(load_candidate_weights("run", "source-only"), load_candidate_weights("alone", "source-only"))


def test_class_prior_is_estimated_for_a_partial_target(source):
    partial = make_dataset(Path("partial"), 110, seed=3, shift=20, classes=["back_pack"])
    report = run_train(source, partial, "--steps", 60, "--json").parse_json()
    assert report["adapted"]["target_accuracy"] > 0.97
    assert report["class_mix"]["back_pack"] > 0.97


def test_multiple_tiny_sources_are_concatenated():
    first = make_dataset(Path("first"), 1, classes=["Back Pack", "mug"])
    second = make_dataset(Path("second"), 2, seed=1, classes=["back-pack", "MUG", "pen"])
    report = run_train(first, make_dataset(Path("one"), 1, classes=["mug"]), "--source", second, "--json").parse_json()
    assert report["source"]["count"] == 8
    assert list(report["class_mix"]) == ["Back Pack", "mug", "pen"]


@pytest.mark.parametrize("defaults", [FINE_TUNED_ARGS, RESNET_ARGS], ids=["trained", "frozen"])
def test_eval_and_predict_work_from_a_moved_run(source, target, defaults, tmp_path, monkeypatch):
    trained = run_train(source, target, "--json", defaults=defaults).parse_json()
    shutil.move("run", "moved")
    monkeypatch.setenv("FDD_CACHE_DIR", str(tmp_path / "empty"))
    scores = run_fdd("eval", "moved", "--json").parse_json()
    run_fdd("predict", "moved", target, "--out", "p.csv").assert_ok()
    rows = read_csv("p.csv")
    correct_count = sum(Path(row["path"]).parent.name == row["label"] for row in rows)
    assert list(rows[0]) == ["path", "label", "confidence", "novelty"]
    assert scores["accuracy"] == trained["target"]["accuracy"] == correct_count / len(rows)
    assert scores["count"] == sum(map(sum, scores["confusion"])) == 120
    assert scores["interval"][0] < scores["accuracy"] <= scores["interval"][1]
    assert scores["balanced_accuracy"] == pytest.approx(sum(scores["per_class"].values()) / 3)
    assert "Balanced accuracy" in run_fdd("eval", "moved").assert_ok().stdout


def test_reported_command_reproduces_the_run(run):
    command = json.loads((run / "report.json").read_text())["command"]
    run_fdd(*shlex.split(command)[1:], "--out", "again").assert_ok()
    assert read_model_bytes("again") == read_model_bytes(run)


def test_non_finite_loss_stops_the_run_and_keeps_the_last_finite_weights(source, target):
    run_train(source, target, "--lr", 1e30).assert_error("non-finite", "--lr", status=1)
    assert all(tensor.isfinite().all() for tensor in load_file("run/model.safetensors").values())
    assert not Path("run/report.json").exists()
    for args in (("predict", "run", target), ("eval", "run"), ("export", "run")):
        run_fdd(*args).assert_error("diverged")


def test_large_target_is_subsampled_for_intermediate_evaluations_only(source, target, monkeypatch):
    run_train(source, target, out="whole").assert_ok()
    monkeypatch.setattr("fdd_cli.pipeline.evaluator._MAX_INTERMEDIATE_COUNT", 1)
    mislabelled = shutil.copytree(target, "mislabelled")
    for file in list_pngs(Path(mislabelled, "mug"))[::2]:
        file.rename(Path(mislabelled, "café", file.name))
    report = run_train(source, mislabelled, "--json").parse_json()
    records = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    *_, intermediate, last = (record["target_accuracy"] for record in records if "target_accuracy" in record)
    assert intermediate in (0, 1)
    assert 0 < last == report["adapted"]["target_accuracy"] < 1
    assert report["target"]["accuracy"] == run_fdd("eval", "run", "--json").parse_json()["accuracy"]
    assert read_model_bytes("run") == read_model_bytes("whole")
