"""Runs on simulated file systems without flock, and with Windows sharing violations."""

import errno
import shutil
from pathlib import Path

import pytest

import fdd_cli
from fdd_cli.runs.directory import RunDirectory
from fdd_cli.runs.tensor_files import read_tensors
from fdd_cli.utils.outputs import OutputFile
from tests.support.cli import run_fdd, run_train
from tests.support.platforms import disable_flock, simulate_open_file
from tests.support.runs import read_model_bytes


def test_python_interface_does_not_configure_malloc(run, monkeypatch):
    monkeypatch.setattr("ctypes.CDLL", lambda *_: pytest.fail("the C library was opened"))
    fdd_cli.load(run)


def test_training_works_without_flock(monkeypatch, source, target):
    monkeypatch.setenv("FDD_CACHE_DIR", str(Path("cache").absolute()))
    disable_flock(monkeypatch, errno.ENOLCK)
    run_train(source, target).assert_ok()
    with RunDirectory("run").lock(reuse=True):
        run_train(source, target, "--overwrite").assert_error("Another process", "delete run/.lock.marker")
    assert not list(Path().rglob("*.marker"))


def test_open_output_is_reported_before_images_are_read(run, monkeypatch):
    OutputFile.from_path("out.csv").write("earlier")
    simulate_open_file(monkeypatch, "out.csv")
    run_fdd("predict", run, "missing", "--out", "out.csv").assert_error("out.csv", "open in another program")


def test_run_with_an_open_file_is_not_partly_overwritten(run, monkeypatch):
    shutil.copytree(run, "run")
    simulate_open_file(monkeypatch, "held_out.csv")
    run_train("missing", "missing", "--overwrite").assert_error("held_out.csv", "open in another program")
    assert read_model_bytes("run") == read_model_bytes(run)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs /proc")
def test_loaded_run_keeps_no_file_mapped(run):
    directory = RunDirectory(shutil.copytree(run, Path("copy").absolute()))
    loaded = [fdd_cli.load(directory.path), *(read_tensors(directory, f) for f in directory.path.glob("*.safetensors"))]
    assert len(loaded) > 3
    assert str(directory.path) not in Path("/proc/self/maps").read_text()
