"""Weights files, model directories and hub snapshots for small timm models."""

import json
from pathlib import Path

import timm
import torch
from safetensors.torch import save_file

IMAGENET, CUSTOM = [0.485, 0.456, 0.406], [0.1, 0.2, 0.3]
STATISTICS = {"mean": CUSTOM, "std": [0.4, 0.5, 0.6]}

COMMIT = "a" * 40


def register_mae_tag(monkeypatch):
    """Register `test_resnet.mae`, whose normalization differs from the default tag's."""
    registry, config = timm.models._registry, timm.models.PretrainedCfg(mean=IMAGENET, std=[0.229, 0.224, 0.225])
    config.classifier, config.file = "fc", "unused"
    monkeypatch.setitem(registry._model_pretrained_cfgs, "test_resnet.mae", config)
    monkeypatch.setitem(registry._model_with_tags, "test_resnet", ["test_resnet.r160_in1k", "test_resnet.mae"])
    monkeypatch.setattr(registry, "_model_has_pretrained", {*registry._model_has_pretrained, "test_resnet.mae"})


def save_weights(name, metadata=None, configs=None):
    file, state = Path(name), timm.create_model("test_resnet").state_dict()
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.suffix == ".safetensors":
        save_file(state, file, {key: json.dumps(value) for key, value in (metadata or {}).items()} or None)
    else:
        torch.save({"state_dict": state, **(metadata or {})}, file)
    for config_name, config in (configs or {}).items():
        file.with_name(config_name).write_text(json.dumps(config))
    return name


def save_unpooled_model(architecture):
    network = timm.create_model(architecture, num_classes=0, global_pool="").eval()
    Path("unpooled").mkdir()
    save_file(network.state_dict(), "unpooled/model.safetensors")
    config = {"input_size": [3, 160, 160], "fixed_input_size": architecture == "test_vit"}
    content = {"architecture": architecture, "model_args": {"global_pool": ""}, "pretrained_cfg": config}
    Path("unpooled/config.json").write_text(json.dumps(content))
    return network


def create_snapshot(repository):
    directory = Path("hub", "models--" + repository.replace("/", "--"))
    (directory / "refs").mkdir(parents=True)
    (directory / "refs" / "main").write_text(COMMIT)
    (snapshot := directory / "snapshots" / COMMIT).mkdir(parents=True)
    return snapshot


def make_state_dict(name="test_resnet", **options):
    return timm.create_model(name, num_classes=7, **options).state_dict()
