import json

import pytest
import timm
import torch
from safetensors.torch import save_file

from fdd_cli.config.components import ModelConfig
from fdd_cli.models.backbones.backbone import build_backbone
from fdd_cli.models.backbones.image_text import IMAGE_TEXT_MODELS, ImageTextModel, embed_texts
from fdd_cli.utils.errors import FddError


@pytest.fixture
def snapshot(monkeypatch, tmp_path):
    """An empty snapshot directory for the model 'tiny', in a temporary Hugging Face cache."""
    repository = tmp_path / "hub" / "models--made--tiny"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs" / "main").write_text("a" * 40)
    (directory := repository / "snapshots" / ("a" * 40)).mkdir(parents=True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setitem(IMAGE_TEXT_MODELS, "tiny", ImageTextModel("made/tiny", "test_vit", 64))
    return directory


def test_image_tower_has_the_downloaded_weights(snapshot):
    config, file = ModelConfig(backbone="tiny", image_size=160), snapshot / "open_clip_model.safetensors"
    with pytest.raises(FddError, match=r"Could not download .* made/tiny"):
        build_backbone(config)
    file.write_bytes(b"cut short")
    with pytest.raises(FddError, match="damaged"):
        build_backbone(config)
    network, images = timm.create_model("test_vit", num_classes=0).eval(), torch.randn(2, 3, 160, 160)
    save_file({f"visual.trunk.{key}": tensor for key, tensor in network.state_dict().items()}, file)
    assert torch.equal(build_backbone(config).trunks[0].network(images), network(images))


def test_text_embeddings_match_open_clip_and_are_cached(snapshot):
    open_clip = pytest.importorskip("open_clip")
    from tokenizers import Tokenizer, models, pre_tokenizers

    tokenizer = Tokenizer(models.WordLevel({"<pad>": 0, "a": 1, "mug": 2, "bag": 3}, unk_token="<pad>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(snapshot / "tokenizer.json"))
    text_config = {
        "context_length": 4,
        "vocab_size": 4,
        "width": 8,
        "heads": 1,
        "layers": 1,
        "hf_tokenizer_name": "made/tiny",
    }
    text_config |= {"no_causal_mask": True, "pool_type": "last"}
    model_config = {
        "embed_dim": 64,
        "vision_cfg": {"layers": 1, "width": 64, "image_size": 32},
        "text_cfg": text_config,
    }
    (snapshot / "open_clip_config.json").write_text(json.dumps({"model_cfg": model_config}))
    tokenizer_config = {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "<pad>"}
    (snapshot / "tokenizer_config.json").write_text(json.dumps(tokenizer_config))
    model = open_clip.CustomTextCLIP(**model_config).eval()
    save_file(model.state_dict(), snapshot / "open_clip_model.safetensors")

    vectors = embed_texts("tiny", ["a mug", "bag"])
    expected = model.encode_text(torch.tensor([[1, 2, 0, 0], [3, 0, 0, 0]]), normalize=True)
    assert torch.allclose(vectors, expected, atol=1e-5)
    (snapshot / "open_clip_model.safetensors").unlink()
    assert torch.equal(embed_texts("tiny", ["bag", "a mug"]), vectors.flip(0))
