"""The effect of a label depends on how its image was selected: as a query, at random, or by the user."""

import json
from pathlib import Path

import numpy as np
import pytest

import fdd_cli
from fdd_cli.runs.directory import RunDirectory
from fdd_cli.utils.files import write_csv
from tests.support.cli import FROZEN_ARGS, run_fdd, run_train
from tests.support.datasets import CLASSES, fill_labels, list_pngs, make_dataset
from tests.support.files import read_csv
from tests.support.runs import read_model_bytes


@pytest.fixture(scope="module")
def overlapping(tmp_path_factory):
    """A target in which a sixth of the images of each class are drawn from the next class."""
    root = make_dataset(tmp_path_factory.mktemp("data") / "overlapping", per_class=60, seed=7, shift=30)
    for name, next_name in zip(CLASSES, (*CLASSES[1:], CLASSES[0]), strict=True):
        for path in sorted((root / next_name).glob("?_*.png"))[:10]:
            path.rename(root / name / f"mistake_{path.name}")
    return root


@pytest.fixture(scope="module")
def base_run(source, overlapping, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "base"
    run_train(source, overlapping, defaults=FROZEN_ARGS, out=out).assert_ok()
    return out


def adapt_with(run, labels, out="new"):
    write_csv(Path(f"{out}.csv"), ["path", "label"], labels.items())
    return fdd_cli.adapt_run(run, labels=f"{out}.csv", out=out)


def label_by_directory(paths):
    return {str(path): Path(path).parent.name for path in paths}


def read_selections(run):
    entries = json.loads(Path(run, "hand_labels.json").read_text("utf-8"))["entries"]
    return {entry["path"]: entry["selection"] for entry in entries if entry["label"]}


@pytest.mark.parametrize("kind", ["mistakes", "one class", "none", "none for the first pick"])
def test_user_selected_labels_are_applied_without_reducing_accuracy_elsewhere(base_run, overlapping, kind):
    labels = {
        "mistakes": label_by_directory(sorted(overlapping.glob("*/mistake_*"))[:24]),
        "one class": label_by_directory(list_pngs(overlapping / "mug")[-20:]),
        "none": {str(list_pngs(overlapping)[0]): "none"},
        "none for the first pick": {fdd_cli.label(base_run, 1).paths[0]: "none"},
    }[kind]
    report = adapt_with(base_run, labels)
    assert report.labels.user_selected == len(labels)
    assert report.target.accuracy >= report.change.accuracy_before - 0.02
    assert report.change.error_estimate_after >= report.change.error_estimate_before - 0.002
    assert report.selection == RunDirectory(base_run).read_report().selection
    assert {row.path: row.label for row in fdd_cli.predict("new", list(labels)).rows} == labels


def test_labelled_errors_do_not_override_queries(base_run, overlapping):
    queries = fdd_cli.label(base_run, 12).paths
    adapt_with(base_run, label_by_directory(queries), "picked")
    errors = [path for path in overlapping.glob("*/mistake_*") if str(path) not in queries]
    report = adapt_with("picked", label_by_directory(errors))
    assert report.labels.user_selected == len(errors)
    assert report.target.accuracy >= report.change.accuracy_before - 0.02


def test_single_unknown_label_preserves_open_set_rejections(source, overlapping):
    run_train(source, overlapping, "--open-set", defaults=FROZEN_ARGS).assert_ok()
    labelled = str(list_pngs(overlapping)[0])
    adapt_with("run", {labelled: "none"})
    before, after = (
        np.array([row.novelty for row in fdd_cli.predict(run, overlapping).rows]) for run in ("run", "new")
    )
    assert np.sum(np.abs(after - before) > 1e-3) <= 3
    assert fdd_cli.load("new").head.novelty_threshold == 0.5


def test_queries_are_recognized_with_and_without_their_columns(base_run):
    run_fdd("label", base_run, "--count", 8, "--seed", 5, "--out", "seeded.csv").assert_ok()
    fill_labels("seeded.csv")
    assert fdd_cli.adapt_run(base_run, labels="seeded.csv", out="seeded").labels.user_selected == 0

    first_round = label_by_directory(fdd_cli.label(base_run, 8, "first.csv").paths)
    adapt_with(base_run, first_round, "second")
    both_rounds = first_round | label_by_directory(fdd_cli.label("second", 8, "next.csv").paths)
    adapt_with("second", both_rounds, "third")
    assert read_selections("third") == dict.fromkeys(both_rounds, "query")


def test_long_query_round_is_recognized_without_its_columns(base_run):
    assert adapt_with(base_run, label_by_directory(fdd_cli.label(base_run, 80).paths)).labels.user_selected == 0


def test_incomplete_query_round_is_user_selected_until_it_is_completed(base_run):
    paths = fdd_cli.label(base_run, 12).paths
    fill_labels("labels.csv", only=paths[1::2])
    output = run_fdd("adapt", base_run, "--labels", "labels.csv", "--out", "partial").assert_ok().stdout
    assert "correct only similar images" in output
    assert set(read_selections("partial").values()) == {"user"}
    fill_labels("labels.csv")
    run_fdd("adapt", "partial", "--labels", "labels.csv", "--out", "completed").assert_ok()
    run_fdd("adapt", base_run, "--labels", "labels.csv", "--out", "direct").assert_ok()
    assert read_model_bytes("completed") == read_model_bytes("direct")


def test_random_samples_are_representative(base_run, overlapping):
    run_fdd("bound", base_run, "--label-these", 10, "--out", "sample.csv").assert_ok()
    adapt_with(base_run, label_by_directory(row["path"] for row in read_csv("sample.csv")), "drawn")
    assert set(read_selections("drawn").values()) == {"random"}

    labels = label_by_directory(list_pngs(overlapping)[::20])
    adapt_with(base_run, labels, "undeclared")
    write_csv(Path("own.csv"), ["path", "label", "Selection"], [(*row, "Random") for row in labels.items()])
    report = fdd_cli.adapt_run("undeclared", labels="own.csv", out="declared")
    assert report.labels.user_selected == 0
    assert report.change.new_labels == len(labels)


def test_queries_are_recognized_in_a_run_without_stored_selections(base_run, overlapping):
    queries = label_by_directory(fdd_cli.label(base_run, 8).paths)
    adapt_with(base_run, queries, "old")
    stored = json.loads(Path("old/hand_labels.json").read_text("utf-8"))
    stored["entries"] = [{k: v for k, v in e.items() if k not in ("selection", "query")} for e in stored["entries"]]
    Path("old/hand_labels.json").write_text(json.dumps(stored), "utf-8")
    user_path = next(str(path) for path in list_pngs(overlapping) if str(path) not in queries)
    adapt_with("old", label_by_directory([user_path]))
    assert read_selections("new") == dict.fromkeys(queries, "query") | {user_path: "user"}
