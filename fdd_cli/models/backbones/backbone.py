"""Build backbones, which map images to feature vectors, from timm models or the small networks for digits."""

import copy
import json
import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from hashlib import sha256
from itertools import filterfalse
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from fdd_cli.config.components import DEFAULT_BACKBONE, ModelConfig
from fdd_cli.models.backbones.image_text import IMAGE_TEXT_MODELS
from fdd_cli.models.backbones.normalization import resolve_normalization
from fdd_cli.models.backbones.pooling import add_pooling
from fdd_cli.models.backbones.small_networks import SMALL_NETWORKS
from fdd_cli.models.backbones.timm_networks import (
    LOCAL_DIR_PREFIX,
    ModelArgs,
    build_network,
    get_local_directory,
    is_external,
    read_model_args,
)
from fdd_cli.utils.errors import InputError, make_unknown_name_error

#: The name of a backbone that is not fine-tuned. A fine-tuned backbone has the name of its candidate.
PRETRAINED = "pretrained"


class Trunk(nn.Module):
    """One network with its input normalization. Maps float images (N, C, H, W) in [0, 255] to features (N, width)."""

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        name: str,
        network: nn.Module,
        width: int,
        mean: Sequence[float],
        std: Sequence[float],
        model_args: ModelArgs | None = None,
    ) -> None:
        super().__init__()
        self.name, self.network, self.width, self.model_args = name, network, width, model_args
        self.register_buffer("mean", torch.tensor(mean).view(1, -1, 1, 1))
        self.register_buffer("std", torch.tensor(std).view(1, -1, 1, 1))

    def normalize(self, images: Tensor) -> Tensor:
        return ((images / 255 - self.mean) / self.std).contiguous(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(self.normalize(images))

    @cached_property
    def weights_hash(self) -> str:
        """A hash of the weights, used in feature cache keys.

        It is computed once, so the weights must not change later.
        """
        # For a model outside timm's registry, the name does not determine the architecture, so hash its arguments too.
        hasher = sha256(json.dumps(self.model_args, sort_keys=True).encode() if self.model_args else b"")
        for tensor in self.state_dict().values():
            hasher.update(tensor.cpu().contiguous().numpy().data)
        return hasher.hexdigest()[:16]


class Backbone(nn.Module):
    """One or more trunks whose features are concatenated. Maps float images (N, C, H, W) to (N, sum(widths))."""

    def __init__(self, trunks: Sequence[Trunk], config: ModelConfig) -> None:
        super().__init__()
        self.trunks = list(trunks)
        self.parts = nn.ModuleList(trunks)
        self.widths = [trunk.width for trunk in trunks]
        self.channels = trunks[0].mean.shape[1]
        self.image_size = config.image_size
        self.resize_size = config.resize_size
        self.name = PRETRAINED
        #: The builder and the state dict of a lazily loaded backbone. Cached features need no network.
        self.pending: tuple[Callable[[], Backbone], dict[str, Tensor]] | None = None

    def materialize(self) -> "Backbone":
        """Build the networks of a lazily loaded backbone, and return self. Call this before using the networks."""
        if self.pending:
            for trunk, built_trunk in zip(self.trunks, self.pending[0]().trunks, strict=True):
                trunk.network, trunk.mean, trunk.std = built_trunk.network.eval(), built_trunk.mean, built_trunk.std
            self.pending = None
        return self

    def get_weights(self) -> dict[str, Tensor]:
        """Return the state dict, without building the networks if the stored weights are available."""
        return (self.pending and self.pending[1]) or self.materialize().state_dict()

    def copy_for_training(self, name: str) -> "Backbone":
        """Return a deep copy called `name` for fine-tuning, with its cached weight hashes cleared."""
        backbone = copy.deepcopy(self.materialize())
        backbone.name = name
        for trunk in backbone.trunks:
            with suppress(AttributeError):
                del trunk.weights_hash
        return backbone

    def to_float(self, pixels: Tensor) -> Tensor:
        """Convert uint8 `pixels` (N, H, W, C), as the cache stores them, to float images (N, C, H, W)."""
        return pixels.permute(0, 3, 1, 2).float()

    def center_crop(self, images: Tensor) -> Tensor:
        """Center-crop `images` (N, C, resize_size, resize_size) to (N, C, image_size, image_size)."""
        margin = (self.resize_size - self.image_size) // 2
        return images[:, :, margin : margin + self.image_size, margin : margin + self.image_size]

    def forward(self, images: Tensor) -> Tensor:
        return torch.cat([trunk(images) for trunk in self.parts], 1)


def _split_backbone_name(backbone: str) -> list[str]:
    """Split a `--backbone` value at '+', unless the whole value names an existing directory."""
    directory = get_local_directory(backbone)
    return [backbone] if directory and directory.is_dir() else [name.strip() for name in backbone.split("+")]


def has_text_tower(config: ModelConfig) -> bool:
    return any(name in IMAGE_TEXT_MODELS for name in _split_backbone_name(config.backbone))


def with_absolute_paths[ConfigT: ModelConfig](config: ConfigT) -> ConfigT:
    """Return `config` with the paths in `backbone` and `weights` made absolute."""
    if LOCAL_DIR_PREFIX in config.backbone:
        names = _split_backbone_name(config.backbone)
        names = [f"{LOCAL_DIR_PREFIX}{path}" if (path := get_local_directory(name)) else name for name in names]
        config = config.model_copy(update={"backbone": "+".join(names)})
    if config.weights in (None, "random"):
        return config
    return config.model_copy(update={"weights": os.path.abspath(os.path.expanduser(str(config.weights)))})


def get_trunk_names(config: ModelConfig) -> list[str]:
    """Return the names of the trunks in `config.backbone`, validated against timm's registry."""
    if config.backbone in SMALL_NETWORKS or (config.backbone == DEFAULT_BACKBONE and not config.weights):
        return [config.backbone]
    import timm

    names = _split_backbone_name(config.backbone)
    for name in filterfalse(is_external, names):
        if name in IMAGE_TEXT_MODELS:
            continue
        if Path(name, "config.json").is_file() and not timm.is_model(name):
            raise InputError(f"{name} is a model directory. Write --backbone {LOCAL_DIR_PREFIX}{name}.")
        if Path(name).is_file():
            raise InputError(f"--backbone takes an architecture's name. Give the file as --weights {name}.")
        if ":" in name or not timm.is_model(name) or ("." in name and name not in timm.list_pretrained()):
            known = [*SMALL_NETWORKS, *IMAGE_TEXT_MODELS, *timm.list_models(), *timm.list_pretrained()]
            raise make_unknown_name_error("backbone", name, known)
    if len(set(names)) < len(names):
        raise InputError(f"--backbone {config.backbone} joins a network to itself. Name each once.")
    if config.weights not in (None, "random") and not Path(str(config.weights)).is_file():
        raise InputError(f"The weights file {config.weights} does not exist. Check the path.")
    return names


def is_pretrained(config: ModelConfig) -> bool:
    return config.weights != "random" and config.backbone not in SMALL_NETWORKS


def build_lazy_backbone(
    config: ModelConfig, metadata: Mapping[str, Any], build: Callable[[], Backbone], weights: dict[str, Tensor]
) -> Backbone:
    """Return a backbone described by stored `metadata`, which calls `build` only when an image must be encoded."""
    trunks, zeros = [], [0.0] * metadata["channels"]
    columns = metadata["recipes"].items(), metadata["identities"], metadata["widths"]
    for (name, model_args), weights_hash, width in zip(*columns, strict=True):
        trunks.append(Trunk(name, nn.Module(), width, zeros, zeros, model_args))
        trunks[-1].weights_hash = weights_hash
    backbone = Backbone(trunks, config)
    backbone.pending = build, weights
    return backbone


def build_backbone(
    config: ModelConfig, stored_args: Mapping[str, ModelArgs | None] | None = None, infer_normalization: bool = True
) -> Backbone:
    """Build `config.backbone` and load its weights.

    `stored_args`, from a stored run, has one entry per trunk and replaces access to the hub and to local model
    directories. If `infer_normalization` is false, a weights file gets the normalization of the architecture's default
    pretrained tag.
    """
    args_by_name = stored_args or dict.fromkeys(get_trunk_names(config))
    # Random initialization depends only on the seed, not on the process's earlier use of the generator.
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(config.seed)
        trunks = [
            _build_small_trunk(config)
            if name in SMALL_NETWORKS
            else _build_timm_trunk(name, config, args_by_name[name], infer_normalization)
            for name in args_by_name
        ]
    if len({trunk.mean.shape for trunk in trunks}) > 1:
        raise InputError(f"--backbone {config.backbone} joins grey and colour networks. Join those of one kind.")
    return Backbone(trunks, config)


def _build_small_trunk(config: ModelConfig) -> Trunk:
    if config.weights not in (None, "random"):
        raise InputError(f"{config.backbone} is always trained from scratch. Remove --weights, or change --backbone.")
    network = SMALL_NETWORKS[config.backbone](config.dropout)
    width = _run_blank_image(network, config.backbone, config.image_size, 1).shape[1]
    return Trunk(config.backbone, network, width, [0.5], [0.5])


def _build_timm_trunk(name: str, config: ModelConfig, model_args: ModelArgs | None, infer_normalization: bool) -> Trunk:
    import timm

    model_args = model_args or (read_model_args(name) if is_external(name) else None)
    network = build_network(name, config.image_size, config.weights, model_args)
    data_config = timm.data.resolve_model_data_config(network)
    has_weights_file = config.weights not in (None, "random")
    if infer_normalization and has_weights_file and not model_args and name not in IMAGE_TEXT_MODELS:
        normalization = resolve_normalization(name, Path(str(config.weights)))
        data_config |= normalization._asdict() if normalization else {}
    channels = data_config["input_size"][0]
    if channels not in (1, 3):
        raise InputError(f"{name} takes {channels} channels, and fdd reads grey or RGB images. Change --backbone.")
    mean, std = (
        list(data_config[key]) if len(data_config[key]) == channels else [fmean(data_config[key])] * channels
        for key in ("mean", "std")
    )
    network, width = add_pooling(network, _run_blank_image(network, name, config.image_size, channels), name)
    return Trunk(name, network, width, mean, std, model_args)


def _run_blank_image(network: nn.Module, name: str, size: int, channels: int) -> Any:
    """Return the network's output for a zero image (1, channels, size, size), or raise InputError if that fails."""
    try:
        with torch.no_grad():
            return network.eval()(torch.zeros(1, channels, size, size))
    except (RuntimeError, AssertionError) as error:
        raise InputError(f"{name} cannot take {size} px images ({error}). Change --image-size.") from error
