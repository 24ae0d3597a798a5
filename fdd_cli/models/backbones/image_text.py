"""Vision-language models in open_clip's format. Only the text tower requires the open_clip package."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor
from torch.nn import functional as F

from fdd_cli.data.cache import CacheTable, compute_digest, get_or_compute
from fdd_cli.models.backbones.hub import fetch_hub_file
from fdd_cli.utils.errors import FddError, make_missing_extra_error
from fdd_cli.utils.files import encode_utf8, read_text

_WEIGHTS_FILE, _TOKENIZER_FILES = "open_clip_model.safetensors", ("tokenizer.json", "tokenizer_config.json")
_CONFIG_FILE = "open_clip_config.json"
_TEXT_CHUNK_SIZE = 16


class ImageTextModel(NamedTuple):
    repository: str
    #: The image tower's name in timm.
    architecture: str
    width: int


#: Keyed by the `--backbone` value.
IMAGE_TEXT_MODELS = {"siglip2-base": ImageTextModel("timm/ViT-B-16-SigLIP2", "vit_base_patch16_siglip_224", 768)}


def _fetch_model_file(name: str, file: str) -> Path:
    return fetch_hub_file(IMAGE_TEXT_MODELS[name].repository, [file])


@contextmanager
def _translate_corrupt_file_error(name: str) -> Iterator[None]:
    try:
        yield
    except (SafetensorError, ValueError) as error:
        raise FddError(
            f"The download of {name} is damaged ({error}). Fetch it again: "
            f"hf download --force-download {IMAGE_TEXT_MODELS[name].repository}"
        ) from error


def _load_tower_weights(name: str, prefix: str) -> dict[str, Tensor]:
    """Return the weights whose keys start with `prefix`, with the prefix removed.

    They are memory-mapped, so the other tower and unused token embeddings take no memory.
    """
    with _translate_corrupt_file_error(name), safe_open(_fetch_model_file(name, _WEIGHTS_FILE), "pt") as file:
        keys = file.keys()
        return {key.removeprefix(prefix): file.get_tensor(key) for key in keys if key.startswith(prefix)}


def load_image_tower_weights(name: str) -> dict[str, Tensor]:
    return _load_tower_weights(name, "visual.trunk.")


def require_text_tower() -> None:
    if not all(map(find_spec, ("open_clip", "transformers"))):
        raise make_missing_extra_error("Reading the class names, which --no-names turns off,", "names")


def embed_texts(name: str, texts: Sequence[str]) -> Tensor:
    """Return unit-norm embeddings (len(texts), width). They are cached, and the tower is loaded only on a miss."""
    get_text_encoder = cache(lambda: _load_text_encoder(name))
    table = CacheTable(f"texts-{name}", (IMAGE_TEXT_MODELS[name].width,), np.float32)
    keys = [compute_digest(encode_utf8(text)) for text in texts]

    def compute(indices: list[int], _: list[int]) -> list[np.ndarray]:
        return [get_text_encoder()([texts[i] for i in indices]).numpy()]

    return torch.from_numpy(get_or_compute([table], keys, compute, "Reading the class names", _TEXT_CHUNK_SIZE).read())


def _load_text_encoder(name: str) -> Callable[[list[str]], Tensor]:
    require_text_tower()
    import open_clip

    weights = _load_tower_weights(name, "text.")
    # Given a repository name, the tokenizer requests a nonexistent file from the hub, which fails offline.
    config_path, *_ = [_fetch_model_file(name, file) for file in (_CONFIG_FILE, *_TOKENIZER_FILES)]
    with _translate_corrupt_file_error(name):
        tokenize = open_clip.get_tokenizer(f"local-dir:{config_path.parent}")
        config = json.loads(read_text(config_path))["model_cfg"]
    with torch.device("meta"):
        tower = open_clip.CustomTextCLIP(config["embed_dim"], config["vision_cfg"], config["text_cfg"]).text
    tower.eval().load_state_dict(weights, assign=True)

    @torch.no_grad()
    def embed(texts: list[str]) -> Tensor:
        # Use batch size 1, so that an embedding does not depend on which other texts missed the cache.
        return F.normalize(torch.cat([tower(tokenize(text.encode(errors="replace").decode())) for text in texts]))

    return embed
