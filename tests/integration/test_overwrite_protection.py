"""Commands overwrite a user's files only with `--overwrite`."""

from pathlib import Path

import pytest

from tests.support.cli import run_fdd, run_train
from tests.support.runs import read_model_bytes


def test_edited_predictions_are_not_overwritten(run, target):
    args, file = ("predict", run, target, "--out", "p.csv"), Path("p.csv")
    run_fdd(*args).assert_ok()
    run_fdd(*args).assert_ok()
    written = file.read_bytes()
    assert written.startswith(b"path,label,confidence,novelty\n")
    file.write_bytes(corrected := written.replace(b",mug,", b",cup,", 1))
    run_fdd(*args).assert_error("has changed", "--overwrite")
    assert file.read_bytes() == corrected != written
    run_fdd(*args, "--overwrite").assert_ok()
    assert file.read_bytes() == written


@pytest.mark.parametrize(
    ("command", "file"),
    [("report", "out"), ("review", "out"), ("export", "out/model.pt2"), ("sweep", "out/results.tex")],
)
def test_no_command_overwrites_a_file_that_fdd_did_not_write(run, command, file):
    Path(file).parent.mkdir(exist_ok=True)
    Path(file).write_text("custom")
    run_fdd(command, "digits-default" if command == "sweep" else run, "--out", "out").assert_error(file, "--overwrite")


def test_run_is_replaced_only_with_overwrite(source, target):
    run_train(source, target).assert_ok()
    before = read_model_bytes("run")
    run_train(source, target, "--seed", 1).assert_error("already holds a run")
    run_train(source, "./nowhere", "--overwrite").assert_error("does not exist")
    run_train(source, target, "--overwrite", out=source).assert_error("holds other files")
    Path("labels.csv").write_text("path,label\na.png,mug\n")
    run_fdd("predict", "run", target, "--out", "labels.csv").assert_error("no record of writing it")
    assert read_model_bytes("run") == before
    assert "a.png" in Path("labels.csv").read_text()
    run_train(source, target, "--seed", 1, "--overwrite").assert_ok()
    assert read_model_bytes("run") != before
