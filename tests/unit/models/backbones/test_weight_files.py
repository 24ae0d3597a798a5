import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
import timm
import torch

import fdd_cli
from fdd_cli.config.components import ModelConfig
from fdd_cli.models.backbones.backbone import build_backbone
from tests.support.backbones import make_state_dict


class Hyperparameters(dict):
    pass


class CreatesFileOnLoad:
    def __reduce__(self):
        return open, ("touched", "w")


def strip_prefix(prefix, state):
    return {prefix + name: tensor for name, tensor in state.items()}


def load_checkpoint(content, name="test_resnet"):
    torch.save(content, "saved.ckpt")
    return (
        build_backbone(ModelConfig(backbone=name, weights="saved.ckpt", image_size=32)).trunks[0].network.state_dict()
    )


TRAINER_STATE = {
    "hyper_parameters": Hyperparameters(root=Path("x"), seen=defaultdict(list, a=[1])),
    "best": np.float64(0.5),
}
TRAINER_STATE |= {
    "args": argparse.Namespace(lr=1),
    "rng": np.arange(3),
    "optimizer": {"state": {0: {"m": torch.ones(2)}}},
}
CHECKPOINT_FORMATS = {
    "plain": lambda state: state,
    "parallel and compiled": lambda state: {"model_state_dict": strip_prefix("module._orig_mod.", state)},
    "averaged": lambda state: {"model": make_state_dict(), "model_ema": strip_prefix("module.", state)},
    "lightning": lambda state: {
        "state_dict": strip_prefix("model.backbone.", state) | {"loss.w": torch.ones(1)},
        **TRAINER_STATE,
    },
    "own names": lambda state: {"net": strip_prefix("encoder.", state), "copy": state},
    "code": lambda state: {"model": state, "hook": CreatesFileOnLoad()},
}


@pytest.mark.parametrize("checkpoint_format", CHECKPOINT_FORMATS)
def test_weights_are_extracted_from_checkpoints(checkpoint_format):
    state = make_state_dict()
    assert all(
        torch.equal(tensor, state[name])
        for name, tensor in load_checkpoint(CHECKPOINT_FORMATS[checkpoint_format](state)).items()
    )
    assert not Path("touched").exists()


def test_transformer_weights_load_at_another_image_size():
    state = make_state_dict("test_vit")
    actual = load_checkpoint({"model": state, "args": argparse.Namespace()}, "test_vit")
    assert torch.equal(actual["blocks.0.attn.qkv.weight"], state["blocks.0.attn.qkv.weight"])


@pytest.mark.parametrize(
    ("make_content", "message"),
    [
        (lambda: {"teacher": make_state_dict(), "student": make_state_dict()}, "teacher and student"),
        (lambda: make_state_dict(layers=[1, 2, 1, 1]), "deeper"),
        (lambda: {name: tensor for name, tensor in make_state_dict().items() if "running" not in name}, "running_mean"),
        (lambda: make_state_dict("test_vit"), "lacks"),
        (lambda: timm.create_model("test_resnet"), "state_dict"),
    ],
)
def test_mismatched_checkpoint_is_rejected(make_content, message):
    with pytest.raises(fdd_cli.InputError, match=message):
        load_checkpoint(make_content())
