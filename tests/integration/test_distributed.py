"""Distributed training, with two gloo processes on the loopback interface."""

import signal
from pathlib import Path

import numpy as np
import pytest

from tests.support.cli import (
    FINE_TUNED_ARGS,
    RESNET_ARGS,
    override_args,
    run_fdd,
    run_train,
    start_python,
    wait_for_process,
)
from tests.support.datasets import list_pngs
from tests.support.processes import start_ranks, wait_for_stage
from tests.support.runs import load_candidate_weights, read_model_bytes

DETERMINISTIC_ARGS = (
    "--steps",
    4,
    "--dropout",
    0,
    "--ramp-steps",
    1,
    "--precision",
    "fp32",
    "--augment",
    "none",
    "--width",
    32,
)
DETERMINISTIC_ARGS += ("--batch-size", 16, "--device", "cpu", "--information", 0.5, "--self-training", 0.5)
EFFICIENTNET_ARGS = ("--backbone", "test_efficientnet", "--weights", "random", "--image-size", 64)
BACKBONE_ARGS = {
    "batch-norm": ("--preset", "digits", "--no-safeguard", "--no-estimate-mix"),
    "timm-norm-act": ("--preset", "paper-office31", *EFFICIENTNET_ARGS, "--backbone-lr", 1, "--reversal", 1),
}

COUNTING_SCRIPT = """
import os
from fdd_cli.cli.app import main
from fdd_cli.features.extraction import FeatureExtractor

def counted(self, pixels, encode=FeatureExtractor.__call__):
    with open("encoded-by-" + os.environ["RANK"], "a") as file:
        file.write("." * len(pixels))
    return encode(self, pixels)

FeatureExtractor.__call__ = counted
main()
"""


def wait_for_ranks(processes):
    """Assert that every rank succeeds, and return the result of rank 0."""
    results = [wait_for_process(process).assert_ok() for process in processes]
    return results[0]


def start_torchrun(source, target, *args, program=("-m", "fdd_cli")):
    launcher_args = ("-m", "torch.distributed.run", "--nproc-per-node", 2, "--rdzv-backend", "c10d")
    launcher_args += ("--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1", *program, "train")
    return start_python(*launcher_args, "--source", source, "--target", target, *args)


@pytest.mark.parametrize("name", BACKBONE_ARGS)
def test_two_ranks_give_the_update_of_one_large_batch(source, target, name):
    defaults = (*BACKBONE_ARGS[name], *DETERMINISTIC_ARGS)
    processes = start_ranks("train", "--source", source, "--target", target, *defaults, "--out", "two", "--json")
    run_train(source, target, defaults=defaults, out="one").assert_ok()
    run_train(source, target, "--weight", 0, defaults=defaults, out="unaligned").assert_ok()
    assert wait_for_ranks(processes).parse_json()["steps"] == 4
    one, two, unaligned = (load_candidate_weights(run, "adapted") for run in ("one", "two", "unaligned"))
    # Rounding can flip a ReLU, so the tolerance is relative to the change that the f-DD loss causes.
    assert (two - one).norm() < 0.02 * (unaligned - one).norm()


def test_two_ranks_divide_feature_extraction_and_write_each_file_once(source, target, monkeypatch):
    monkeypatch.setenv("FDD_CACHE_DIR", "alone")
    run_train(source, target, defaults=RESNET_ARGS, out="one").assert_ok()
    expected = run_fdd("cache", "info", "--json").parse_json()["tables"]
    monkeypatch.setenv("FDD_CACHE_DIR", "shared")
    Path("counting.py").write_text(COUNTING_SCRIPT)
    report = wait_for_process(
        start_torchrun(source, target, *RESNET_ARGS, "--out", "two", "--json", program=["counting.py"])
    ).parse_json()
    image_counts = [len(Path(f"encoded-by-{rank}").read_text()) for rank in (0, 1)]
    assert image_counts == [len(list_pngs(source) + list_pngs(target)) // 2] * 2
    single_rank, two_ranks = (
        np.fromfile(*Path(cache).rglob("features-*.rows"), np.float32) for cache in ("alone", "shared")
    )
    assert np.array_equal(single_rank, two_ranks)
    assert report["target"]["count"] == len(list_pngs(target))
    assert run_fdd("cache", "info", "--json").parse_json()["tables"] == expected
    one, two = (Path(name, "metrics.jsonl").read_text().splitlines() for name in ("one", "two"))
    assert len(two) == len(one)


def test_two_ranks_resume_to_the_same_weights(source, target):
    args = override_args(FINE_TUNED_ARGS, "--steps", 40, "--augment", "affine")
    command = ("train", "--source", source, "--target", target, *args)
    torchrun = start_torchrun(source, target, *args, "--out", "run")
    wait_for_stage(torchrun, "run", "adapted")
    torchrun.send_signal(signal.SIGTERM)
    assert "Stopped, and saved" in wait_for_process(torchrun).stderr
    resumed = wait_for_ranks(start_ranks(*command, "--out", "run", "--resume"))
    wait_for_ranks(start_ranks(*command, "--out", "uninterrupted"))
    assert "Resuming the adapted model" in resumed.stdout
    assert read_model_bytes("run") == read_model_bytes("uninterrupted")
    assert Path("run/metrics.jsonl").read_text() == Path("uninterrupted/metrics.jsonl").read_text()
