"""Labels are matched to images by content, and no command overwrites them."""

import csv
import shutil
from pathlib import Path

import pytest

import fdd_cli
from fdd_cli.runs.directory import RunDirectory
from fdd_cli.runs.tensor_files import read_tensors, write_tensors
from fdd_cli.theory.confidence_limits import BinomialCount
from fdd_cli.utils.files import write_csv
from tests.support.cli import FROZEN_ARGS, run_fdd, run_train
from tests.support.datasets import fill_labels, list_pngs, make_dataset
from tests.support.files import read_csv
from tests.support.runs import read_model_bytes

#: Labels files with the columns that fdd writes, and with `path` and `label` alone.
with_and_without_ids = pytest.mark.parametrize("keep_columns", [True, False], ids=["image ids", "two columns"])


def write_target(root, seed):
    shutil.rmtree(root, ignore_errors=True)
    return make_dataset(root, per_class=20, seed=seed, shift=30)


@pytest.fixture(scope="module")
def shared_directory(source, tmp_path_factory):
    directory = tmp_path_factory.mktemp("shared")
    target = write_target(directory / "target", 3)
    run_train(source, target, "--steps", 2, defaults=FROZEN_ARGS, out=directory / "run").assert_ok()
    return directory


@pytest.fixture
def mutable_target(shared_directory):
    """A target that the test may modify. A run on it is in the directory `first`."""
    shutil.copytree(shared_directory / "run", "first")
    return write_target(shared_directory / "target", 3)


def query_and_label(run, file, keep_columns, *options):
    paths = run_fdd("label", run, "--count", 6, "--out", file, *options, "--json").parse_json()["paths"]
    fill_labels(file, keep_columns=keep_columns)
    return paths


def sample_and_label(run, count, keep_columns=True):
    run_fdd("bound", run, "--label-these", count, "--out", "sample.csv").assert_ok()
    fill_labels("sample.csv", keep_columns=keep_columns)
    return [row["path"] for row in read_csv("sample.csv")]


def measure_sample(run, *options):
    return run_fdd("bound", run, "--labels", "sample.csv", *options, "--json").parse_json()["labelled_sample"]


def rotate_images(root):
    paths = list_pngs(root)
    contents = [path.read_bytes() for path in paths]
    for path, content in zip(paths, contents[20:] + contents[:20], strict=True):
        path.write_bytes(content)


def append_rows(file, other_file):
    with open(file, "a", newline="", encoding="utf-8") as lines:
        csv.writer(lines).writerows(row.values() for row in read_csv(other_file))


@with_and_without_ids
@pytest.mark.parametrize("change", [lambda root: write_target(root, 4), rotate_images], ids=["new", "renumbered"])
def test_rows_of_overwritten_images_are_rejected(source, mutable_target, keep_columns, change):
    query_and_label("first", "labels.csv", keep_columns)
    sample_and_label("first", 6, keep_columns)
    change(mutable_target)
    messages = "Rows 2, 3, 4, 5, 6, 7", "has changed"
    run_fdd("adapt", "first", "--labels", "labels.csv", "--out", "new").assert_error(*messages)
    run_fdd("adapt", "first", "--target", mutable_target, "--labels", "labels.csv", "--out", "new").assert_error(
        *messages
    )
    run_fdd("bound", "first", "--labels", "sample.csv").assert_error(*messages)
    if keep_columns:
        run_train(source, mutable_target, "--labels", "labels.csv", defaults=FROZEN_ARGS, out="new").assert_error(
            *messages
        )
    assert not Path("new").exists()


@with_and_without_ids
def test_labels_follow_a_moved_target(mutable_target, keep_columns):
    query_and_label("first", "labels.csv", keep_columns)
    sample_and_label("first", 20, keep_columns)
    run_fdd("adapt", "first", "--labels", "labels.csv", "--out", "before").assert_ok()
    expected = measure_sample("first"), measure_sample("before")
    mutable_target.rename("archive")
    run_fdd("adapt", "first", "--target", "archive", "--labels", "labels.csv", "--out", "after").assert_ok()
    assert read_model_bytes("after") == read_model_bytes("before")
    assert (measure_sample("first", "--data", "archive"), measure_sample("after")) == expected
    # New images reuse the old paths.
    make_dataset(mutable_target, per_class=20, seed=4, shift=30)
    run_fdd("adapt", "first", "--target", "archive", "--labels", "labels.csv", "--out", "later").assert_ok()
    assert read_model_bytes("later") == read_model_bytes("before")


def test_run_without_a_path_index_matches_by_content(mutable_target):
    run = RunDirectory("first")
    record, _ = read_tensors(run, run.data_file)
    del record["path_index"]
    write_tensors(run.data_file, record)
    query_and_label("first", "labels.csv", keep_columns=False)
    mutable_target.rename("archive")
    assert fdd_cli.adapt_run("first", target="archive", labels="labels.csv", out="moved").labels.user_selected == 0
    make_dataset(mutable_target, per_class=20, seed=4, shift=30)
    run_fdd("adapt", "first", "--labels", "labels.csv", "--out", "new").assert_error("has changed")


@with_and_without_ids
def test_one_label_file_accumulates_across_targets(mutable_target, keep_columns):
    january = query_and_label("first", "labels.csv", keep_columns)
    run_fdd("adapt", "first", "--labels", "labels.csv", "--out", "second").assert_ok()
    # Add more labels for the first target, and labels for a second target.
    query_and_label("second", "more.csv", keep_columns)
    query_and_label("second", "february.csv", keep_columns, "--data", make_dataset(Path("february"), 20, 5, 40))
    append_rows("labels.csv", "more.csv")
    append_rows("labels.csv", "february.csv")
    third = fdd_cli.adapt_run("second", target="february", labels="labels.csv", out="third")
    assert (third.labels.count, third.labels.user_selected, third.change.new_labels) == (18, 0, 12)
    assert third.target.accuracy > 0.9

    rows = read_csv("labels.csv")
    unlabelled = next(path for path in list_pngs(mutable_target) if str(path) not in {row["path"] for row in rows})
    assert rows[0]["path"] == january[0]
    rows[0]["label"] = "none"
    write_csv(
        Path("labels.csv"), list(rows[0]), [*(row.values() for row in rows), (unlabelled, unlabelled.parent.name)]
    )
    fourth = fdd_cli.adapt_run(
        "third", target=make_dataset(Path("march"), 20, 6, 40), labels="labels.csv", out="fourth"
    )
    assert (fourth.labels.count, fourth.labels.per_class["none"], fourth.change.new_labels) == (19, 1, 2)

    shutil.rmtree(mutable_target)
    run_fdd("adapt", "fourth", "--labels", "labels.csv", "--out", "fifth").assert_error("Nothing is new")
    assert not Path("fifth").exists()
    output = (
        run_fdd("adapt", "fourth", "--target", "february", "--labels", "labels.csv", "--out", "fifth")
        .assert_ok()
        .stdout
    )
    assert "No label is new" in output


def test_accumulated_label_file_allows_reused_file_names(mutable_target):
    query_and_label("first", "labels.csv", keep_columns=True)
    run_fdd("adapt", "first", "--labels", "labels.csv", "--out", "second").assert_ok()
    write_target(mutable_target, 4)
    run_fdd("label", "second", "--count", 60, "--out", "next.csv").assert_ok()
    fill_labels("next.csv")
    append_rows("labels.csv", "next.csv")
    assert fdd_cli.adapt_run("second", labels="labels.csv", out="third").labels.count == 66


def test_round_trip_through_a_semicolon_spreadsheet(mutable_target):
    run_fdd("label", "first", "--count", 6).assert_ok()
    header, *lines = Path("labels.csv").read_text("utf-8-sig").splitlines()
    saved = [f"{header};", *(f"{line};{Path(line.split(',')[0]).parent.name}" for line in lines)]
    Path("saved.csv").write_text("\r\n".join(saved), "utf-8-sig")
    fill_labels("labels.csv")
    for name in ("labels", "saved"):
        run_fdd("adapt", "first", "--labels", f"{name}.csv", "--out", name).assert_ok()
    assert read_model_bytes("saved") == read_model_bytes("labels")
    write_target(mutable_target, 4)
    run_fdd("adapt", "first", "--labels", "saved.csv", "--out", "new").assert_error("has changed")


@with_and_without_ids
def test_sample_evaluates_a_child_run_without_its_training_images(mutable_target, keep_columns):
    sample = sample_and_label("first", 30, keep_columns)
    queries = query_and_label("first", "labels.csv", keep_columns)
    run_fdd("adapt", "first", "--labels", "labels.csv", "--out", "second").assert_ok()
    result, overlap = measure_sample("second"), len(set(sample) & set(queries))
    assert overlap
    assert (result["count"], result["trained_on"], result["unmeasured"]) == (30 - overlap, overlap, 0)
    assert tuple(result["interval"]) == BinomialCount(result["errors"], 30 - overlap).interval()


def test_training_on_the_errors_of_a_sample_does_not_raise_its_accuracy_estimate(mutable_target):
    sample = sample_and_label("first", 20)
    rows = [(path, "none" if index % 2 else Path(path).parent.name) for index, path in enumerate(sample)]
    write_csv(Path("sample.csv"), ["path", "label"], rows)
    write_csv(Path("mistakes.csv"), ["path", "label"], [(path, "mug") for path, label in rows if label == "none"])
    run_fdd("adapt", "first", "--labels", "mistakes.csv", "--out", "second").assert_ok()
    before, after = measure_sample("first"), measure_sample("second")
    assert after["unmeasured"] == 10
    assert after["interval"][1] >= before["interval"][1]
    assert after["estimate"] >= 0.5


def test_sample_stays_valid_after_images_are_added_and_removed(mutable_target):
    sample = sample_and_label("first", 30)
    before = measure_sample("first")
    for path in list_pngs(make_dataset(Path("extra"), 2, 8, 30)):
        shutil.copy(path, mutable_target / path.parent.name / f"extra_{path.name}")
    Path(sample[3]).unlink()
    after = measure_sample("first")
    assert after["count"] == 29
    assert 1 < after["unmeasured"] <= 7
    assert after["interval"][1] > before["interval"][1]
    run_fdd("bound", "first", "--data", make_dataset(Path("other"), 20, 9, 30), "--labels", "sample.csv").assert_error(
        "not found"
    )


def test_user_sample_must_be_declared_random(mutable_target):
    rows = [(path, path.parent.name) for path in list_pngs(mutable_target)[::6]]
    write_csv(Path("sample.csv"), ["path", "label"], rows)
    run_fdd("bound", "first", "--labels", "sample.csv").assert_error("not a random sample", "'selection' column")
    write_csv(Path("sample.csv"), ["path", "label", "selection"], [(*row, "random") for row in rows])
    assert measure_sample("first")["count"] == 10


@with_and_without_ids
def test_larger_sample_extends_the_labelled_file(mutable_target, keep_columns):
    sample_and_label("first", 10, keep_columns)
    rows = [row | {"note": f"note {index}"} for index, row in enumerate(read_csv("sample.csv"))]
    write_csv(Path("sample.csv"), list(rows[0]), (row.values() for row in rows))
    run_fdd("bound", "first", "--label-these", 25, "--out", "fresh.csv").assert_ok()
    for count in (25, 5):
        run_fdd("bound", "first", "--label-these", count, "--out", "sample.csv", "--overwrite").assert_ok()
        extended = read_csv("sample.csv")
        assert [row["path"] for row in extended] == [row["path"] for row in read_csv("fresh.csv")]
        assert all(row.items() <= extended_row.items() for row, extended_row in zip(rows, extended, strict=False))


@with_and_without_ids
def test_no_command_overwrites_labels(mutable_target, keep_columns):
    query_and_label("first", "labels.csv", keep_columns)
    content = Path("labels.csv").read_bytes()
    commands = [("label", "first"), ("review", "first"), ("report", "first"), ("predict", "first", mutable_target)]
    for command in commands + [("bound", "first", "--label-these", 5)] * keep_columns:
        run_fdd(*command, "--out", "labels.csv", "--overwrite").assert_error("never overwritten")
    assert Path("labels.csv").read_bytes() == content
