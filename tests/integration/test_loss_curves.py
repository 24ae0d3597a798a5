"""Seeded loss curves that the trainer must reproduce. Regenerate them only after a change of method."""

import json
from pathlib import Path

import pytest

import fdd_cli
from tests.support.files import PROJECT_ROOT

EXPECTED_CURVES = json.loads((PROJECT_ROOT / "tests" / "fixtures" / "loss-curves.json").read_text())
COMMON_SETTINGS = {"steps": 30, "width": 32, "batch_size": 16, "precision": "fp32", "device": "cpu", "evaluations": 1}
RESNET_SETTINGS = {"backbone": "test_resnet", "weights": "random", "image_size": 32}
RECIPES = {
    "frozen": {"preset": "frozen", "alignment": "none", **RESNET_SETTINGS},
    "fine-tuned": {
        "preset": "finetune",
        "start_from": None,
        "crop": 0.875,
        "lr": 0.01,
        "backbone_lr": 0.1,
        **RESNET_SETTINGS,
    },
    "digits": {"preset": "digits"},
    # At the paper's learning rate, rounding differences between CPUs change this curve by 0.03.
    "paper-digits": {"preset": "paper-digits", "lr": 0.001},
}


@pytest.mark.parametrize("name", RECIPES)
def test_training_reproduces_the_stored_loss_curve(source, target, name):
    fdd_cli.train(source=source, target=target, out="run", **RECIPES[name], **COMMON_SETTINGS)
    records = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    for stage, curve in EXPECTED_CURVES[name].items():
        # CPUs round differently, and training amplifies the difference.
        assert [record["loss"] for record in records if record["stage"] == stage] == pytest.approx(curve, abs=0.01)
