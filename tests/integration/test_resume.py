"""`--resume` after signals and errors."""

import errno
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from safetensors.torch import save_file

from fdd_cli.training.trainer import Trainer
from tests.support.cli import (
    FINE_TUNED_ARGS,
    RESNET_ARGS,
    override_args,
    run_fdd,
    run_train,
    wait_for_process,
)
from tests.support.datasets import list_pngs, make_image
from tests.support.processes import FddProcess, wait_for_stage
from tests.support.runs import read_model_bytes

LONG_RUN_ARGS = ("--steps", 80, "--checkpoint-seconds", 0, "--augment", "affine")


def raise_after_segments(monkeypatch, segment_count, error):
    original, remaining = Trainer.run_segment, iter(range(segment_count))

    def run_segment(self, advance):
        if next(remaining, None) is None:
            raise error
        return original(self, advance)

    monkeypatch.setattr(Trainer, "run_segment", run_segment)


@pytest.fixture(scope="module")
def uninterrupted_run(source, target, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "unbroken"
    run_train(source, target, *LONG_RUN_ARGS, out=out).assert_ok()
    return out


@pytest.mark.parametrize(("signal_number", "stage"), [(signal.SIGKILL, "adapted"), (signal.SIGTERM, "source-only")])
def test_killed_run_resumes_to_the_same_weights(source, target, uninterrupted_run, signal_number, stage):
    args = ("--source", source, "--target", target, *override_args(FINE_TUNED_ARGS, *LONG_RUN_ARGS), "--out", "run")
    process = FddProcess("train", *args)
    metrics = Path("run/metrics.jsonl")
    wait_for_stage(process, "run", stage)
    process.send_signal(signal_number)
    result = wait_for_process(process)
    if signal_number == signal.SIGTERM:
        result.assert_error("--resume", status=143)
    assert "Resuming" in run_fdd("train", "--resume", "--out", "run").assert_ok().stdout
    assert read_model_bytes("run") == read_model_bytes(uninterrupted_run)
    assert metrics.read_text() == (uninterrupted_run / "metrics.jsonl").read_text()


def test_resume_starts_a_missing_run_and_does_not_modify_a_finished_one(source, target):
    first = run_train(source, target, "--resume", "--json").parse_json()
    assert run_train(source, target, "--resume", "--json").parse_json() == first


def test_resume_rejects_changed_settings_and_data(source, target, monkeypatch):
    shutil.copytree(target, "custom")
    raise_after_segments(monkeypatch, 3, KeyboardInterrupt())
    run_train(source, "custom").assert_error("saved at step 3", status=130)
    run_train(source, "custom", "--resume", "--lr", 0.5).assert_error("lr: was 0.03, is now 0.5")
    changed = list_pngs("custom")[0]
    make_image(0, np.random.default_rng(5)).save(changed)
    run_train(source, "custom", "--resume").assert_error(changed.name, "1 of the run's images are gone")


def test_resume_rejects_changed_frozen_weights(source, target, monkeypatch):
    raise_after_segments(monkeypatch, 1, KeyboardInterrupt())
    for status, message in ((130, "saved at step"), (2, "the weights of test_resnet")):
        save_file(timm.create_model("test_resnet").state_dict(), "own.safetensors")
        run_train(source, target, "--weights", "own.safetensors", "--resume", defaults=RESNET_ARGS).assert_error(
            message, status=status
        )


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (torch.OutOfMemoryError("CUDA out of memory."), "--batch-size"),
        (MemoryError(), "--batch-size"),
        (OSError(errno.ENOSPC, "No space left on device"), "disk is full"),
    ],
)
def test_resource_errors_are_reported_and_the_run_resumes(source, target, monkeypatch, error, message):
    with monkeypatch.context() as patch:
        raise_after_segments(patch, 3, error)
        run_train(source, target, "--checkpoint-seconds", 0).assert_error(message, status=1)
    assert "from step 3" in run_train(source, target, "--resume").assert_ok().stdout
