"""Device placement and fallback, on a simulated second device."""

from pathlib import Path

import pytest
import torch

from fdd_cli.utils.files import write_csv
from tests.support.cli import FINE_TUNED_ARGS, FROZEN_ARGS, override_args, run_fdd, run_train
from tests.support.datasets import list_pngs
from tests.support.second_device import DEVICE, SecondDevice

CUDA = torch.device("cuda", 0)


@pytest.mark.parametrize(
    "defaults",
    [
        override_args(FROZEN_ARGS, "--steps", 2),
        override_args(FINE_TUNED_ARGS, "--steps", 2, "--augment", "affine"),
    ],
    ids=["frozen", "pixels"],
)
def test_no_command_mixes_devices(source, target, defaults, monkeypatch):
    monkeypatch.setattr("fdd_cli.runtime.device.select_device", lambda name: DEVICE)
    monkeypatch.setenv("FDD_CACHE_DIR", "cold")
    for name, selection, start in (("labels.csv", "random", 0), ("more.csv", "user", 5)):
        rows = [(file, file.parent.name, selection) for file in list_pngs(target)[start::10]]
        write_csv(Path(name), ["path", "label", "selection"], rows)
    with SecondDevice() as device:
        commands = [
            lambda: run_train(source, target, "--holdout", 0.25, "--labels", "labels.csv", defaults=defaults),
            lambda: run_fdd("predict", "run", target, "--out", "predictions.csv"),
            lambda: run_fdd("bound", "run"),
            lambda: run_fdd("adapt", "run", "--labels", "more.csv", "--out", "labelled"),
            lambda: run_fdd("adapt", "labelled", "--target", source, "--out", "moved"),
        ]
        for command in commands:
            device.operations = 0
            command().assert_ok()
            assert device.operations


def test_gpu_without_kernels_falls_back_to_the_cpu(run, target, monkeypatch):
    def ones(*size, device=None, original=torch.ones, **options):
        if device == CUDA:
            raise torch.AcceleratorError("CUDA error: no kernel image is available for execution on the device\nMore")
        return original(*size, device=device, **options)

    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch, "ones", ones)
    output = run_fdd("predict", run, target, "--out", "predictions.csv").assert_ok().stdout
    assert "no kernel image" in output
    assert "Using the CPU" in output
    assert Path("predictions.csv").is_file()
    run_fdd("eval", run, "--device", "cuda").assert_error("no kernel image", "--device cpu")
