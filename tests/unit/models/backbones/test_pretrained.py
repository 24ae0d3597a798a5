import sys
from pathlib import Path

import pytest
import torch

import fdd_cli
from fdd_cli.config.presets import get_overrides, resolve_settings
from fdd_cli.models.backbones import backbone, pretrained
from fdd_cli.models.backbones.small_networks import build_lenet
from fdd_cli.pipeline.validation import resolve_spec


@pytest.fixture
def config(monkeypatch):
    """The default settings, with a small network as the default backbone, and an empty cache."""

    def build_small_trunk(name, config, *_):
        torch.manual_seed(int(config.weights == "random"))
        return backbone.Trunk(name, build_lenet(0), 50, [0.5] * 3, [0.2] * 3)

    monkeypatch.setenv("FDD_CACHE_DIR", "cache")
    monkeypatch.setattr(backbone, "_build_timm_trunk", build_small_trunk)
    monkeypatch.setattr(pretrained, "_last_pretrained", {})
    return resolve_settings({}, "frozen").model


def test_default_backbone_loads_from_the_cache_without_timm(config, monkeypatch):
    first = pretrained.load_pretrained_backbone(config)
    pretrained._last_pretrained.clear()
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "timm", None)
        patch.setattr(backbone, "_build_timm_trunk", None)
        second = pretrained.load_pretrained_backbone(config)
        assert (second.trunks[0].weights_hash, second.widths) == (first.trunks[0].weights_hash, first.widths)
        torch.testing.assert_close(second.get_weights(), first.get_weights(), rtol=0, atol=0)
    torch.testing.assert_close(second.materialize().state_dict(), first.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("corrupt", [lambda b: b"", lambda b: b[:-9], lambda b: b[:-9] + bytes(9), lambda b: b[9:]])
def test_corrupted_weights_file_is_rebuilt(config, corrupt):
    expected = pretrained.load_pretrained_backbone(config).get_weights()
    (file,) = Path("cache").rglob("*.safetensors")
    corrupted = corrupt(file.read_bytes())
    file.write_bytes(corrupted)
    for _ in range(2):
        pretrained._last_pretrained.clear()
        torch.testing.assert_close(pretrained.load_pretrained_backbone(config).get_weights(), expected, rtol=0, atol=0)
    assert file.read_bytes() != corrupted


def test_cache_commands_count_and_remove_the_weights_file(config):
    pretrained.load_pretrained_backbone(config)
    (file,) = Path("cache").rglob("*.safetensors")
    assert fdd_cli.cache_info().tables == {file.stem: file.stat().st_size}
    fdd_cli.clear_cache()
    assert not file.exists()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"backbone": "vit_base_patch16_384"}, 384),
        ({"backbone": "vit_base_patch16_384", "image_size": 224}, 224),
        ({"backbone": "vit_base_patch16_384+resnet18"}, 224),
        ({"backbone": "vit_base_patch14_dinov2"}, 224),
        ({"backbone": "resnet18", "preset": "digits"}, 28),
    ],
)
def test_image_size_defaults_to_the_native_size_of_the_backbone(settings, expected):
    spec, _ = resolve_spec({"source": "s", "target": "t"} | settings, resume=False)
    assert spec.model.image_size == resolve_spec(get_overrides(spec), resume=False)[0].model.image_size == expected
