"""`fdd label`, `--labels` and `fdd adapt`."""

import csv
import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import fdd_cli
from fdd_cli.training.trainer import Trainer
from tests.support.cli import FROZEN_ARGS, run_fdd, run_train, start_python, wait_for_process
from tests.support.datasets import CLASSES, list_pngs, make_dataset
from tests.support.files import read_csv, read_files
from tests.support.runs import read_model_bytes, read_report

#: Two classes are swapped, which no unsupervised method can detect.
SWAPPED_CLASSES = (CLASSES[1], CLASSES[0], CLASSES[2])


@pytest.fixture(scope="module")
def swapped_target(tmp_path_factory):
    return make_dataset(
        tmp_path_factory.mktemp("data") / "swapped", per_class=40, seed=2, shift=30, classes=SWAPPED_CLASSES
    )


@pytest.fixture(scope="module")
def parent_run(swapped_target, tmp_path_factory):
    """A frozen run on `swapped_target` whose source images have been deleted."""
    directory = tmp_path_factory.mktemp("first")
    run_train(
        make_dataset(directory / "source", 40), swapped_target, defaults=FROZEN_ARGS, out=directory / "run"
    ).assert_ok()
    shutil.rmtree(directory / "source")
    return directory / "run"


@pytest.fixture(scope="module")
def child_run(parent_run, tmp_path_factory):
    directory = tmp_path_factory.mktemp("second")
    run_fdd("label", parent_run, "--count", 12, "--out", directory / "picks.csv").assert_ok()
    write_labels(directory / "labels.csv", [row["path"] for row in read_csv(directory / "picks.csv")])
    run_fdd("adapt", parent_run, "--labels", directory / "labels.csv", "--out", directory / "run").assert_ok()
    return directory / "run"


def write_labels(file, paths, names=None):
    """Write a label file in which each label is the image's directory name, mapped through `names` if given."""
    rows = [(path, (names or {}).get(Path(path).parent.name, Path(path).parent.name)) for path in paths]
    with open(file, "w", newline="", encoding="utf-8") as lines:
        csv.writer(lines).writerows([("path", "label"), *rows])
    return file


def add_stripe_class(root, count, seed):
    """Add `count` images of the class `stripe`, which is not in the source, and return `root`."""
    (root / "stripe").mkdir(parents=True)
    rng = np.random.default_rng(seed)
    for i in range(count):
        pixels = rng.integers(0, 80, (32, 32, 3)) + 30
        pixels[2:30, 12:20] += 120
        Image.fromarray(pixels.astype(np.uint8)).save(root / "stripe" / f"{i}.png")
    return root


def test_few_labels_correct_swapped_classes(parent_run, child_run):
    report = read_report(child_run)
    assert read_report(parent_run)["target"]["accuracy"] < 0.4
    assert report["target"]["accuracy"] > 0.95
    change = report["change"]
    assert (change["count"], change["new_labels"], change["is_retrained"]) == (108, 12, False)
    assert {(move["before"], move["after"]) for move in change["moves"][:2]} == {CLASSES[:2], SWAPPED_CLASSES[:2]}
    assert change["changed"] == sum(move["count"] for move in change["moves"]) > 60
    assert change["accuracy_before"] < 0.4
    assert change["error_estimate_after"] == report["verdict"]["error_estimate"] != change["error_estimate_before"]


def test_no_image_is_queried_twice_across_parent_and_child_runs(child_run, swapped_target):
    queried = {row["path"] for row in read_csv(child_run.parent / "picks.csv")}
    paths = run_fdd("label", child_run, "--count", 8, "--out", "two.csv", "--json").parse_json()["paths"]
    assert list(read_csv("two.csv")[0]) == ["path", "label", "suggestion", "selection", "image_id"]
    assert all(not row["label"] and row["suggestion"] == Path(row["path"]).parent.name for row in read_csv("two.csv"))
    # Label 1 row and leave 7 blank.
    Path("filled.csv").write_text(Path("two.csv").read_text("utf-8").replace(",,", ",mug,", 1), "utf-8")
    assert (
        run_fdd("adapt", child_run, "--labels", "filled.csv", "--out", "third", "--json").parse_json()["labels"][
            "count"
        ]
        == 13
    )
    shutil.copytree(swapped_target, "copies")
    remaining = run_fdd("label", "third", "--count", 500, "--data", "copies", "--json").parse_json()["paths"]
    assert sorted(Path(path).name for path in (*queried, *paths, *remaining)) == sorted(
        p.name for p in list_pngs(swapped_target)
    )


def test_file_with_labels_is_never_overwritten(parent_run, swapped_target):
    before = write_labels(Path("labels.csv"), list_pngs(swapped_target)[:2]).read_bytes()
    run_fdd("label", parent_run, "--overwrite").assert_error("has labels in it")
    assert Path("labels.csv").read_bytes() == before
    Path("labels.csv").write_bytes(before.decode().encode("utf-16"))
    run_fdd("label", parent_run, "--overwrite").assert_error("may have labels")


def test_metrics_exclude_labelled_images_and_their_duplicates(parent_run, child_run, swapped_target):
    labelled = [Path(row["path"]) for row in read_csv(child_run.parent / "labels.csv")]
    shutil.copytree(swapped_target, "more")
    Image.open(labelled[0]).save("more/mug/copy.bmp")
    Image.open(labelled[1]).save("more/mug/lossy.jpg", quality=95, subsampling=0)
    Path("more", *labelled[1].parts[-2:]).unlink()
    assert run_fdd("eval", child_run, "--json").parse_json()["count"] == 108
    assert run_fdd("eval", child_run, "--data", "more", "--json").parse_json()["count"] == 108
    assert run_fdd("bound", child_run, "--json").parse_json()["target_count"] == 108
    assert run_fdd("predict", child_run, swapped_target, "--json").parse_json()["count"] == 120
    assert all(record["target_accuracy"] is None for record in map(json.loads, (child_run / "metrics.jsonl").open()))
    run_fdd("eval", child_run, "--data", child_run.parent / "labels.csv").assert_error("trained the model")
    run_fdd("bound", child_run, "--labels", child_run.parent / "labels.csv").assert_error(
        "not a random sample", "--label-these"
    )
    run_fdd("bound", parent_run, "--labels", child_run.parent / "picks.csv").assert_error(
        "not a random sample", "--label-these"
    )
    run_fdd("bound", child_run, "--label-these", 108).assert_ok()
    assert not {row["path"] for row in read_csv("label-these.csv")} & set(map(str, labelled))
    shutil.copytree(child_run, "lost")
    Path("lost/hand_labels.json").unlink()
    run_fdd("eval", "lost").assert_error("hand_labels.json is damaged")


def test_train_with_labels_equals_train_then_adapt(child_run, swapped_target):
    source, labels = make_dataset(Path("source"), 40), Path(shutil.copy(child_run.parent / "labels.csv", "."))
    report = run_train(source, swapped_target, "--labels", labels, "--json", defaults=FROZEN_ARGS).parse_json()
    assert read_model_bytes("run") == read_model_bytes(child_run)
    assert (report["target"], report["candidates"]) == (
        read_report(child_run)["target"],
        read_report(child_run)["candidates"],
    )
    write_labels(labels, list_pngs(swapped_target)[:3])
    run_fdd("train", "--resume", "--out", "run").assert_error("the labels of --labels")


@pytest.mark.parametrize(
    ("rows", "messages"),
    [
        (["{0},mug", "{1},", "{2},mgu"], ["Row 4", "'mgu'", "nearest is 'mug'", "--add-classes"]),
        (["{0},mug", "{1},mug", "{0},none"], ["Rows 2 and 4", "'mug' and 'none'"]),
        (["{0},mug", "/elsewhere/mug/2_000.png,mug", "stray.png,mug"], ["Rows 3, 4", "not among the target's"]),
        (["{0},", "{1},"], ["has no labels"]),
    ],
)
def test_invalid_label_file_is_rejected_with_its_row_numbers(parent_run, swapped_target, rows, messages):
    Path("labels.csv").write_text("\n".join(["path,label", *rows]).format(*list_pngs(swapped_target)), encoding="utf-8")
    run_fdd("adapt", parent_run, "--labels", "labels.csv", "--out", "new").assert_error(*messages)
    assert not Path("new").exists()


def test_label_file_saved_by_a_spreadsheet_gives_the_same_weights(parent_run, child_run, swapped_target):
    rows = read_csv(child_run.parent / "labels.csv")[::-1]
    lines = [f'"{Path(r["path"]).parent.name}\\{Path(r["path"]).name}"; {r["label"].upper()} ;mug;' for r in rows]
    Path("saved.csv").write_bytes("\r\n".join(["Path;Label;Suggestion;", *lines, lines[0], ";;;"]).encode("utf-8-sig"))
    run_fdd("adapt", parent_run, "--labels", "saved.csv", "--out", "new").assert_ok()
    assert read_model_bytes("new") == read_model_bytes(child_run)
    Path("bare.csv").write_text(f"path,suggestion\n{rows[0]['path']},mug\n", encoding="utf-8")
    run_fdd("adapt", parent_run, "--labels", "bare.csv", "--out", "other").assert_error("has no labels")


def test_incorrect_label_does_not_degrade_an_accurate_model(run, target):
    paths = fdd_cli.label(run, count=10).paths
    write_labels("filled.csv", paths)
    with open("filled.csv", "a", encoding="utf-8") as file:
        file.write(f"{next(p for p in list_pngs(target / 'mug') if str(p) not in paths)},back_pack\n")
    report = fdd_cli.adapt_run(run, labels="filled.csv", out="new")
    assert report.target.accuracy >= report.change.accuracy_before - 0.01
    assert report.target.accuracy > 0.9


def test_unknown_and_added_classes_are_learned_from_few_labels_and_inherited(parent_run):
    current, later = (add_stripe_class(make_dataset(Path(n), 30, s, 30), 30, s) for n, s in (("here", 3), ("later", 4)))
    labelled_paths = [path for directory in current.iterdir() for path in list_pngs(directory.absolute())[:3]]
    write_labels("none.csv", labelled_paths, {"stripe": "None"})
    run_fdd("adapt", parent_run, "--target", current, "--labels", "none.csv", "--out", "rejects").assert_ok()
    scores = run_fdd("eval", "rejects", "--data", later, "--json").parse_json()
    assert scores["unknown_accuracy"] > 0.9
    assert scores["accuracy"] > 0.9

    run_fdd(
        "adapt", "rejects", "--labels", write_labels("new.csv", labelled_paths), "--add-classes", "--out", "adds"
    ).assert_ok()
    moved_report = run_fdd("adapt", "adds", "--target", later, "--out", "moved", "--json").parse_json()
    assert (moved_report["labels"]["count"], moved_report["labels"]["added_classes"]) == (12, ["stripe"])
    for run in ("adds", "moved"):
        assert min(run_fdd("eval", run, "--data", later, "--json").parse_json()["per_class"].values()) > 0.9
    assert run_fdd("bound", "moved", "--json").parse_json()["oracle"]["target_error"] < 0.1

    run_fdd("export", "moved", "--format", "torch").assert_ok()
    run_fdd("predict", "moved", later).assert_ok()
    rows, model = read_csv("predictions.csv")[::17], fdd_cli.load("moved")
    exported = torch.export.load("moved/export/model.pt2").module()(
        fdd_cli.read_images([r["path"] for r in rows], model)
    )
    assert [model.classes[i] for i in exported.argmax(1)] == [row["label"] for row in rows]
    assert exported.amax(1).tolist() == pytest.approx([float(row["confidence"]) for row in rows], abs=1e-3)


def test_adapting_to_a_new_target_inherits_labels_and_resumes(child_run, monkeypatch):
    later, before = make_dataset(Path("later"), 40, seed=5, shift=30, classes=SWAPPED_CLASSES), read_files(child_run)
    report = run_fdd("adapt", child_run, "--target", later, "--out", "whole", "--json").parse_json()
    assert report["target"]["accuracy"] > 0.95
    assert report["change"]["is_retrained"]
    assert (report["labels"]["count"], report["labels"]["left_out"]) == (12, 0)

    original, calls = Trainer.run_segment, iter(range(100))

    def interrupt_third_segment(self, advance):
        if next(calls) == 2:
            raise KeyboardInterrupt
        return original(self, advance)

    monkeypatch.setattr(Trainer, "run_segment", interrupt_third_segment)
    run_fdd("adapt", child_run, "--target", later, "--out", "stopped").assert_error("--resume", status=130)
    run_fdd("adapt", child_run, "--target", later, "--out", "stopped").assert_error("already holds a run")
    assert "Resuming" in run_fdd("train", "--resume", "--out", "stopped").assert_ok().stdout
    assert read_model_bytes("stopped") == read_model_bytes("whole")
    assert "already finished" in run_fdd("adapt", child_run, "--out", "stopped", "--resume").assert_ok().stdout
    run_fdd("adapt", child_run, "--target", later, "--out", child_run, "--overwrite").assert_error("never does")
    assert read_files(child_run) == before


def test_fine_tuned_run_adapts_to_a_new_target(run):
    result = run_fdd(
        "adapt", run, "--target", make_dataset(Path("later"), 40, 6, 60), "--steps", 30, "--out", "new", "--json"
    )
    assert result.parse_json()["target"]["accuracy"] > 0.9
    parent, child = (fdd_cli.load(directory).backbone.state_dict() for directory in (run, "new"))
    assert all(torch.equal(parent[name], child[name]) for name in parent)
    assert run_fdd("eval", "new", "--json").parse_json()["accuracy"] == result.parse_json()["target"]["accuracy"]


def test_labelling_every_image_leaves_no_metrics(parent_run, swapped_target):
    report = run_fdd(
        "adapt", parent_run, "--labels", write_labels("all.csv", list_pngs(swapped_target)), "--out", "new", "--json"
    ).parse_json()
    assert report["target"]["accuracy"] is None
    assert report["verdict"] is None
    run_fdd("label", "new").assert_error("offered already")


def test_label_and_adapt_import_no_slow_library(child_run):
    script = f"""
import sys, fdd_cli
fdd_cli.label({str(child_run)!r})
fdd_cli.adapt_run({str(child_run)!r}, label_budget=5, out="new")
print(sorted({{"timm", "sklearn", "matplotlib", "torch._dynamo", "sympy"}} & set(sys.modules)))
"""
    assert wait_for_process(start_python("-c", script)).assert_ok().stdout.splitlines()[-1] == "[]"


def test_sweep_over_label_budgets_gives_a_learning_curve(source, swapped_target):
    Path("curve.toml").write_text(
        f'label_budgets = [0, 12]\n[tasks.t]\nsource = "{source}"\ntarget = "{swapped_target}"\n', encoding="utf-8"
    )
    commands = run_fdd("sweep", "curve.toml", *FROZEN_ARGS, "--dry-run", "--json").parse_json()["commands"]
    assert [command.split()[1] for command in commands] == ["train", "adapt"]
    for command in commands:
        run_fdd(*shlex.split(command)[1:]).assert_ok()
    sweep_report = run_fdd("sweep", "curve.toml", *FROZEN_ARGS, "--json").parse_json()
    means = {method: row["mean"]["accuracy"]["mean"] for method, row in sweep_report["table"].items()}
    assert means["f-DD"] < 0.4
    assert means["f-DD + 12 folder labels"] > 0.95
    assert read_report(sweep_report["runs"][1]["run"])["labels"]["from_folders"] == 12
