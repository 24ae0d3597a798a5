import argparse

import pytest

from fdd_cli.config.components import ModelConfig
from fdd_cli.models.backbones.backbone import build_backbone
from fdd_cli.utils.errors import InputError
from tests.support.backbones import CUSTOM, IMAGENET, STATISTICS, register_mae_tag, save_weights


def load_mean(file, backbone="test_resnet"):
    return build_backbone(ModelConfig(backbone=backbone, weights=file, image_size=32)).trunks[0].mean.flatten().tolist()


@pytest.mark.parametrize(
    ("name", "metadata", "configs", "expected"),
    [
        ("test_resnet.mae.safetensors", None, None, IMAGENET),
        ("mae_pretrain.pth", None, None, IMAGENET),
        ("test_resnet.r160_in1k.pth", None, None, [0.5] * 3),
        ("models--timm--test_resnet.mae/snapshots/1/model.safetensors", None, None, IMAGENET),
        (
            "model.safetensors",
            None,
            {"config.json": {"architecture": "test_resnet", "pretrained_cfg": STATISTICS}},
            CUSTOM,
        ),
        ("mae_tuned.pth", None, {"preprocessor_config.json": {"image_mean": CUSTOM, "image_std": CUSTOM}}, CUSTOM),
        ("test_resnet.mae.pth", None, {"config.json": STATISTICS}, IMAGENET),
        ("model.safetensors", STATISTICS, None, CUSTOM),
        ("model.safetensors", {"pretrained_cfg": STATISTICS}, None, CUSTOM),
        ("last.pth", {"args": argparse.Namespace(model="test_resnet.mae", **STATISTICS)}, None, CUSTOM),
        ("last.pth", {"arch": "test_resnet.mae", "args": argparse.Namespace(mean=None, std=None)}, None, IMAGENET),
    ],
)
def test_normalization_follows_the_weights(monkeypatch, name, metadata, configs, expected):
    register_mae_tag(monkeypatch)
    assert load_mean(save_weights(name, metadata, configs)) == pytest.approx(expected)


@pytest.mark.parametrize("configs", [None, {"config.json": {"architecture": "resnet18", "pretrained_cfg": STATISTICS}}])
def test_ambiguous_normalization_lists_the_tags(monkeypatch, configs):
    register_mae_tag(monkeypatch)
    file = save_weights("maestro.safetensors", configs=configs)
    with pytest.raises(InputError, match=r"(?s)test_resnet\.r160_in1k.*test_resnet\.mae"):
        load_mean(file)
    assert load_mean(file, "test_resnet.mae") == pytest.approx(IMAGENET)


def test_architecture_with_one_normalization_needs_no_tag():
    assert load_mean(save_weights("model.safetensors")) == [0.5] * 3


def test_invalid_normalization_is_rejected():
    with pytest.raises(InputError, match="not valid for pixel values"):
        load_mean(save_weights("model.safetensors", {"mean": [124, 116, 104], "std": [58, 57, 57]}))
