"""`fdd bound`."""

import shutil
from pathlib import Path

import pytest

from fdd_cli.theory.confidence_limits import BinomialCount
from fdd_cli.utils.files import write_csv
from tests.support.cli import RESNET_ARGS, run_fdd, run_train
from tests.support.datasets import add_unknown_classes, list_pngs, make_dataset
from tests.support.files import read_csv


def test_bound_is_the_sum_of_its_terms_and_ignores_target_labels(source, target):
    shutil.copytree(target, "custom")
    trained = run_train(source, "custom", "--steps", 40, "--holdout", 0.3, "--json").parse_json()
    report = run_fdd("bound", "run", "--lambda", 0.01, "--json").parse_json()
    gap = report["bounds"]["gap"]
    assert report["oracle"]["target_error"] <= gap["value"] <= report["target_error_bound"] < 0.8
    assert gap["source_error"] == pytest.approx(1 - trained["source"]["accuracy"])
    # The Clopper-Pearson upper limit for 0 observed errors.
    assert gap["sampling_term"] > 1 - 0.05 ** (1 / report["held_out"])
    assert report["target_error_bound"] == pytest.approx(
        run_fdd("bound", "run", "--json").parse_json()["target_error_bound"] + 0.01
    )
    assert all(gap["value"] <= bound["value"] <= 1 for bound in report["bounds"].values())
    for file in list_pngs("custom"):
        file.rename(Path("custom", file.name))
    assert run_fdd("bound", "run", "--lambda", 0.01, "--json").parse_json() == report | {"oracle": None}
    assert "λ* is taken as 0" in run_fdd("bound", "run").assert_ok().stdout


def test_labelled_random_sample_gives_an_exact_interval(run):
    run_fdd("bound", run, "--label-these", 20, "--out", "s.csv").assert_ok()
    assert Path("s.csv").read_bytes().startswith(b"\xef\xbb\xbfpath,label")
    run_fdd("bound", run, "--labels", "s.csv").assert_error("20 row(s)")
    run_fdd("predict", run, Path(read_csv("s.csv")[0]["path"]).parents[1], "--out", "p.csv").assert_ok()
    predicted = {row["path"]: row["label"].upper() for row in read_csv("p.csv")}
    rows = [(row["path"], "none" if i < 3 else predicted[row["path"]]) for i, row in enumerate(read_csv("s.csv"))]
    write_csv(Path("s.csv"), ["path", "label"], sorted(rows))
    run_fdd("bound", run, "--label-these", 20, "--out", "s.csv").assert_error("has changed")
    report = run_fdd("bound", run, "--labels", "s.csv", "--json").parse_json()
    sample, exact = report["labelled_sample"], BinomialCount(3, 20).interval()
    assert (sample["count"], sample["errors"], tuple(sample["interval"])) == (20, 3, exact)
    assert report["target_error_bound"] == sample["narrowed_interval"][1] != report["verdict"]["error_bound"]
    assert report["target_error_estimate"] == sample["estimate"] == pytest.approx(3 / 20, abs=0.05)
    assert run_fdd("bound", run, "--labels", "s.csv").assert_ok().stdout.startswith("Accuracy on your labels")
    write_csv(Path("s.csv"), ["path", "label"], rows[3:])
    run_fdd("bound", run, "--labels", "s.csv").assert_error("added or removed")


def test_bound_on_new_data_detects_drift(run):
    same, other = make_dataset(Path("same"), 30, seed=7, shift=50), make_dataset(Path("other"), 10, seed=8, shift=50)
    add_unknown_classes(other / "vertical", 60)
    report = run_fdd("bound", run, "--data", same, "--fail-on-drift", "--json").parse_json()
    assert (report["target_count"], report["adapted_to"], report["drift"]["has_drifted"]) == (90, 0, False)
    assert report["oracle"]["target_error"] <= report["target_error_bound"] < 0.75
    drifted = run_fdd("bound", run, "--data", other, "--fail-on-drift", "--json").parse_json(status=3)
    assert 0.6 < drifted["oracle"]["target_error"] <= drifted["target_error_bound"]
    assert drifted["target_error_estimate"] > report["target_error_estimate"] + 0.15
    assert "have drifted" in run_fdd("bound", run, "--data", other).assert_ok().stdout
    run_fdd("bound", run, "--data", same, "--fail-above", report["target_error_bound"] - 0.01).assert_status(3)
    run_fdd("bound", run, "--fail-on-drift").assert_error("--data")
    single_image = add_unknown_classes(Path("one"), 1)
    assert run_fdd("bound", run, "--data", single_image, "--json").parse_json()["target_error_bound"] > 0.9
    run_fdd("bound", run, "--data", single_image, "--fail-on-drift").assert_error("5 or more")


@pytest.mark.parametrize("holdout", [0, 0.1])
def test_small_source_gives_a_wide_bound_and_suggests_labelling(holdout):
    source, target = make_dataset(Path("s"), 10), make_dataset(Path("t"), 10, seed=1, classes=["a"]) / "a"
    output = " ".join(run_train(source, target, "--holdout", holdout, defaults=RESNET_ARGS).assert_ok().stdout.split())
    assert "Cannot estimate" in output
    assert output.endswith("fdd bound run --label-these 100")
    report = run_fdd("bound", "run", "--json").parse_json()
    assert report["target_error_bound"] > 0.7
    assert report["verdict"]["cannot_tell"]


def test_bound_table_is_printed_only_with_its_flag(run):
    output = run_fdd("bound", run).assert_ok().stdout
    assert "accuracy" in output.splitlines()[0]
    assert "ben-david" not in output
    assert "--data" in output
    assert "ben-david" in run_fdd("bound", run, "--table").assert_ok().stdout
