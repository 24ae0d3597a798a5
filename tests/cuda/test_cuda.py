"""Tests that need a CUDA device. Run them with `pytest -m cuda`."""

import gc
import json
from pathlib import Path

import pytest
import torch

from fdd_cli.config.presets import resolve_settings
from fdd_cli.features.extraction import FeatureExtractor
from fdd_cli.models.backbones.backbone import build_backbone
from fdd_cli.runtime.device import DeviceContext
from fdd_cli.utils.files import write_csv
from tests.support.cli import FINE_TUNED_ARGS, FROZEN_ARGS, override_args, run_fdd, run_train
from tests.support.datasets import list_pngs
from tests.support.files import read_csv
from tests.support.training import make_trainer

pytestmark = pytest.mark.cuda


def collect_losses(trainer):
    """Train for all 10 segments, and return the mean loss of each."""
    return torch.tensor([trainer.run_segment(lambda count: None)["loss"] for _ in range(10)])


@pytest.mark.parametrize(("precision", "compile_mode"), [("auto", "off"), ("fp16", "off"), ("auto", "on")])
def test_training_reaches_high_accuracy(source, target, precision, compile_mode):
    args = ("--device", "cuda", "--precision", precision, "--compile", compile_mode, "--steps", 100, "--json")
    assert run_train(source, target, *args).parse_json()["target"]["accuracy"] > 0.9


def test_step_does_not_synchronize_with_the_host():
    trainer = make_trainer(device="cuda")
    trainer.run_segment(lambda count: None)
    batches = list(trainer._sample_batches(3))
    trainer.step.train()
    torch.cuda.set_sync_debug_mode("error")
    try:
        losses = [trainer._update(batch)["loss"] for batch in batches]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.stack(losses).isfinite().all()


def test_finished_trainer_frees_gpu_memory():
    collect_losses(make_trainer(device="cuda"))
    gc.collect()
    before = torch.cuda.memory_allocated()
    for _ in range(3):
        collect_losses(make_trainer(device="cuda"))
    gc.collect()
    assert torch.cuda.memory_allocated() - before < 2**20


def test_streamed_batches_give_the_losses_of_resident_batches(monkeypatch):
    resident = collect_losses(make_trainer(device="cuda", precision="fp32"))
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (0, 0))
    torch.testing.assert_close(
        collect_losses(make_trainer(device="cuda", precision="fp32")), resident, rtol=0.02, atol=0
    )


@pytest.mark.parametrize(
    "defaults", [FROZEN_ARGS, override_args(FINE_TUNED_ARGS, "--steps", 100)], ids=["frozen", "pixels"]
)
def test_every_command_runs_and_predictions_match_the_cpu(source, target, defaults):
    write_csv(Path("labels.csv"), ["path", "label"], [(file, file.parent.name) for file in list_pngs(target)[::10]])
    run_train(source, target, "--device", "cuda", "--holdout", 0.25, defaults=defaults).assert_ok()
    for args in (
        ("eval", "run"),
        ("bound", "run"),
        ("label", "run", "--out", "asked.csv"),
        ("review", "run"),
        ("adapt", "run", "--labels", "labels.csv", "--out", "labelled"),
        ("adapt", "labelled", "--target", source, "--out", "moved"),
    ):
        run_fdd(*args, "--device", "cuda").assert_ok()
    assert json.loads(Path("moved/report.json").read_text())["machine"].startswith("cuda")
    for device in ("cuda", "cpu"):
        run_fdd(
            "predict", "labelled", target, "--out", f"{device}.csv", "--device", device, "--precision", "fp32"
        ).assert_ok()
    for on_gpu, on_cpu in zip(read_csv("cuda.csv"), read_csv("cpu.csv"), strict=True):
        assert on_gpu["label"] == on_cpu["label"]
        assert float(on_gpu["confidence"]) == pytest.approx(float(on_cpu["confidence"]), abs=0.02)


@pytest.mark.parametrize("name", ["resnet18", "vit_tiny_patch16_224"])
def test_features_match_timm_and_are_independent_of_the_batch(name):
    spec = resolve_settings({"backbone": name, "weights": "random", "device": "cuda"}, "frozen")
    backbone, pixels = build_backbone(spec.model), torch.randint(256, (6, 224, 224, 3), dtype=torch.uint8)
    extractor = FeatureExtractor(backbone, backbone.trunks[0], DeviceContext.from_config(spec.runtime, spec.model))
    features, expected = extractor(pixels).cpu(), backbone(backbone.to_float(pixels))
    assert (features - expected).norm() < 0.05 * expected.norm()
    assert torch.equal(extractor(pixels[[5, 2]]).cpu(), features[[5, 2]])


def test_batch_size_is_halved_when_gpu_memory_is_exhausted():
    spec = resolve_settings({"backbone": "resnet18", "weights": "random", "device": "cuda"}, "frozen")
    backbone, pixels = build_backbone(spec.model), torch.randint(256, (130, 224, 224, 3), dtype=torch.uint8)
    extractor = FeatureExtractor(backbone, backbone.trunks[0], DeviceContext.from_config(spec.runtime, spec.model))
    initial_batch_size, expected = extractor.batch_size, extractor(pixels)
    gc.collect()
    torch.cuda.empty_cache()
    memory_limit = torch.cuda.memory_reserved() + 2**28
    torch.cuda.set_per_process_memory_fraction(memory_limit / torch.cuda.mem_get_info()[1])
    try:
        features = extractor(pixels)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert extractor.batch_size < initial_batch_size
    assert (features - expected).norm() < 0.05 * expected.norm()
