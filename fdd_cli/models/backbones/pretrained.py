"""Load the backbone that a run starts from, and resolve its input size."""

import json
import zlib
from contextlib import suppress
from importlib.metadata import version

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from fdd_cli.config.components import DEFAULT_BACKBONE, ModelConfig
from fdd_cli.data.cache import WEIGHTS_SUFFIX, compute_digest, get_cache_root
from fdd_cli.models.backbones.backbone import Backbone, build_backbone, build_lazy_backbone, get_trunk_names
from fdd_cli.models.backbones.image_text import IMAGE_TEXT_MODELS
from fdd_cli.models.backbones.small_networks import SMALL_NETWORKS
from fdd_cli.models.backbones.timm_networks import LOCAL_DIR_PREFIX, is_external, read_model_args
from fdd_cli.utils.files import write_bytes

#: DINOv2 declares 518 px, but was trained mostly at 224 px, where it is several times faster.
_MAX_NATIVE_IMAGE_SIZE = 512
_last_pretrained: dict[tuple[object, ...], Backbone] = {}


def resolve_image_size[ConfigT: ModelConfig](config: ConfigT) -> ConfigT:
    """Return `config` with the backbone's native input size, unless the user or the preset set `image_size`."""
    if "image_size" in config.model_fields_set or config.backbone in (DEFAULT_BACKBONE, *SMALL_NETWORKS):
        return config
    import timm

    def get_native_size(name: str) -> int:
        if is_external(name):
            return read_model_args(name)["pretrained_cfg"].get("input_size", [config.image_size])[-1]
        timm_config = None if name in IMAGE_TEXT_MODELS else timm.get_pretrained_cfg(name)
        return timm_config.input_size[-1] if timm_config else config.image_size

    size, *others = set(map(get_native_size, get_trunk_names(config)))
    return config if others or size > _MAX_NATIVE_IMAGE_SIZE else config.model_copy(update={"image_size": size})


def load_pretrained_backbone(config: ModelConfig) -> Backbone:
    """Load `config.backbone`. The result is cached and shared: do not modify it."""
    if config.weights or LOCAL_DIR_PREFIX in config.backbone or config.backbone in SMALL_NETWORKS:
        return build_backbone(config)
    key = (config.backbone, config.image_size, config.crop)
    if key not in _last_pretrained:
        _last_pretrained.clear()
        load = _load_default_backbone if config.backbone == DEFAULT_BACKBONE else build_backbone
        _last_pretrained[key] = load(config)
    return _last_pretrained[key]


def _compute_checksum(weights: dict[str, Tensor], metadata: str) -> str:
    """Return the CRC-32 of `metadata` and of the contiguous `weights`. safetensors validates only a file's header."""
    checksum = zlib.crc32(f"{metadata} {sorted(weights)}".encode())
    for name in sorted(weights):
        checksum = zlib.crc32(weights[name].numpy().data, checksum)
    return str(checksum)


def _load_default_backbone(config: ModelConfig) -> Backbone:
    """Load the default backbone lazily from the cache, so that a run on cached features needs neither timm nor the hub.

    If the cached file is missing or corrupted, build the backbone and write the file.
    """
    key = compute_digest(f"{DEFAULT_BACKBONE} {config.image_size} timm {version('timm')}".encode())
    path = get_cache_root() / f"backbone-{key.hex()}{WEIGHTS_SUFFIX}"

    def build_network() -> Backbone:
        backbone = build_backbone(config.model_copy(update={"weights": "random"}))
        backbone.load_state_dict(weights)
        return backbone

    with suppress(FileNotFoundError, KeyError, TypeError, SafetensorError), safe_open(path, "pt") as file:
        weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        metadata = file.metadata()["backbone"]
        if file.metadata()["crc32"] == _compute_checksum(weights, metadata):
            return build_lazy_backbone(config, json.loads(metadata), build_network, weights)

    backbone = build_backbone(config)
    weights = {name: tensor.contiguous() for name, tensor in backbone.state_dict().items()}
    identity = {"recipes": {DEFAULT_BACKBONE: None}, "identities": [backbone.trunks[0].weights_hash]}
    metadata = json.dumps(identity | {"widths": backbone.widths, "channels": backbone.channels})
    write_bytes(path, save(weights, {"backbone": metadata, "crc32": _compute_checksum(weights, metadata)}))
    return backbone
