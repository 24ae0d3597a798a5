"""Runs whose backbone comes from a weights file, a local directory or the hub."""

import json
import shutil
from pathlib import Path

import pytest
import timm
import torch
from safetensors.torch import load_file, save_file

import fdd_cli
from tests.support.backbones import (
    CUSTOM,
    STATISTICS,
    create_snapshot,
    make_state_dict,
    register_mae_tag,
    save_unpooled_model,
    save_weights,
)
from tests.support.cli import RESNET_ARGS, run_fdd, run_train


@pytest.mark.parametrize("expected", [[0.5] * 3, CUSTOM])
def test_run_without_its_backbone_keeps_its_normalization(source, target, expected, monkeypatch):
    file = save_weights("model.safetensors", STATISTICS if expected == CUSTOM else None)
    run_train(
        source, target, "--weights", file, "--no-save-backbone", "--alone", "--steps", 1, defaults=RESNET_ARGS
    ).assert_ok()
    register_mae_tag(monkeypatch)
    assert fdd_cli.load("run").backbone.materialize().trunks[0].mean.flatten().tolist() == pytest.approx(expected)


def test_run_with_a_token_backbone_trains_and_reopens(source, target):
    save_unpooled_model("test_vit")
    report = run_train(
        source, target, "--backbone", "local-dir:unpooled", "--json", defaults=RESNET_ARGS[:4] + RESNET_ARGS[6:]
    ).parse_json()
    assert run_fdd("eval", "run", "--json").parse_json()["accuracy"] == report["target"]["accuracy"]
    assert fdd_cli.load("run").backbone.materialize()(torch.zeros(1, 3, 32, 32)).shape == (1, 64)


def test_failed_weights_download_suggests_the_weights_flag(source, target, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(Path("empty").absolute()))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    result = run_train(source, target, "--backbone", "test_resnet.r160_in1k", defaults=("--device", "cpu"))
    result.assert_error("Could not download", "--weights", status=1)


def test_local_weights_file_is_loaded_and_a_mismatched_one_is_rejected(source, target):
    state = timm.create_model("test_resnet").state_dict()
    save_file(state, "own.safetensors")
    save_file({"other": torch.zeros(1)}, "wrong.safetensors")
    run_train(source, target, "--weights", "own.safetensors", defaults=RESNET_ARGS).assert_ok()
    assert torch.equal(
        load_file("run/model.safetensors")["pretrained.backbone.parts.0.network.conv1.0.weight"],
        state["conv1.0.weight"],
    )
    run_train(source, target, "--weights", "wrong.safetensors", defaults=RESNET_ARGS, out="b").assert_error(
        "wrong.safetensors"
    )


@pytest.mark.parametrize("name", ["local-dir:custom", "hf-hub:someone/custom"])
def test_run_works_after_its_backbone_files_are_deleted(source, target, name, monkeypatch):
    model_args = {"layers": [1, 2, 1, 1]}
    state, config = make_state_dict(**model_args), {"mean": [0.1, 0.2, 0.3], "std": [1, 1, 1], "classifier": "fc"}
    Path("custom").mkdir()
    save_file(state, "custom/model.safetensors")
    model_config = {"architecture": "test_resnet", "num_classes": 7, "model_args": model_args, "pretrained_cfg": config}
    Path("custom/config.json").write_text(json.dumps(model_config))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(Path("hub").absolute()))
    shutil.copytree("custom", create_snapshot("someone/custom"), dirs_exist_ok=True)
    report = run_train(
        source, target, "--backbone", name, "--json", defaults=RESNET_ARGS[:4] + RESNET_ARGS[6:]
    ).parse_json()
    shutil.rmtree("custom")
    shutil.rmtree("hub")
    assert run_fdd("eval", "run", "--json").parse_json()["accuracy"] == report["target"]["accuracy"]
    (trunk,) = fdd_cli.load("run").backbone.trunks
    assert torch.equal(trunk.network.state_dict()["layer2.1.conv1.weight"], state["layer2.1.conv1.weight"])
    assert trunk.mean.flatten().tolist() == pytest.approx(config["mean"])
