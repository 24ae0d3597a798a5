"""Build timm models from a name in timm's registry, a Hugging Face hub repository or a local directory."""

import logging
import os
import re
from http.client import HTTPException
from pathlib import Path
from typing import Any

import torch
from torch import nn

from fdd_cli.data.catalog.download import default_socket_timeout
from fdd_cli.models.backbones.hub import fetch_hub_file
from fdd_cli.models.backbones.image_text import IMAGE_TEXT_MODELS, load_image_tower_weights
from fdd_cli.models.backbones.weight_files import read_weights
from fdd_cli.utils.errors import FddError, InputError
from fdd_cli.utils.progress import log_info
from fdd_cli.utils.text import format_error

HUB_PREFIXES, LOCAL_DIR_PREFIX = ("hf-hub:", "hf_hub:"), "local-dir:"
#: The JSON-serializable arguments of `timm.create_model` that rebuild a model from outside the registry.
ModelArgs = dict[str, Any]


def is_external(name: str) -> bool:
    return name.startswith((*HUB_PREFIXES, LOCAL_DIR_PREFIX))


def get_local_directory(name: str) -> Path | None:
    """Return the absolute directory that a `local-dir:` name refers to, or None for any other name."""
    path = os.path.abspath(os.path.expanduser(name.removeprefix(LOCAL_DIR_PREFIX)))
    return Path(path) if name.startswith(LOCAL_DIR_PREFIX) else None


def read_model_args(name: str) -> ModelArgs:
    """Return the `timm.create_model` arguments of a hub or local model, without its label metadata."""
    import timm

    directory, model_id = get_local_directory(name), name.partition(":")[2]
    if directory:
        source = f"{LOCAL_DIR_PREFIX}{directory}"
    else:
        # Given a commit instead of a branch, timm reads the cached file without a request.
        commit = fetch_hub_file(model_id, ["config.json"]).parent.name
        source = f"{HUB_PREFIXES[0]}{model_id.partition('@')[0]}@{commit}"
    try:
        model_args = timm.models.resolve_model_input_args(source)
    except Exception as error:  # The hub and timm each have their own errors.
        raise InputError(
            f"Could not read {name} as a timm model ({format_error(error)}). Check the name. "
            "It needs the config.json and the weights that timm saves."
        ) from error
    if not directory:
        model_args["pretrained_cfg"]["hf_hub_id"] = model_id
    return model_args | {"pretrained_cfg": {k: v for k, v in model_args["pretrained_cfg"].items() if "label_" not in k}}


def _fetch_published_weights(name: str, config: Any) -> Path:
    """Return the local file of the weights that `config`, a timm PretrainedCfg, names. Download it if necessary."""
    from timm.models._hub import check_cached_file, download_cached_file

    remedy = "A copy of the file also works, as --weights FILE."
    if config.hf_hub_id:
        filename = config.hf_hub_filename or "pytorch_model.bin"
        # The names that timm tries, in its order.
        safe_name = re.sub(r"(pytorch_(?=model\.bin))?(\w+)\.bin$", r"\2.safetensors", filename)
        safe_name = safe_name.replace("open_clip_pytorch_", "open_clip_")
        return fetch_hub_file(config.hf_hub_id, list(dict.fromkeys([safe_name, filename])), remedy)
    if not check_cached_file(config.url, check_hash=False):
        log_info(f"Downloading the weights of {name} from {config.url}.")
    try:
        with default_socket_timeout():
            return Path(download_cached_file(config.url, check_hash=False))
    except (OSError, HTTPException) as error:
        raise FddError(
            f"Could not download {config.url} ({format_error(error)}). Check the network. {remedy}"
        ) from error


def build_network(name: str, size: int, weights: str | None, model_args: ModelArgs | None) -> nn.Module:
    """Build the model `name` for `size`-pixel images, without its classifier.

    `weights` is a file path, 'random', or None for the published weights.
    """
    import timm

    logging.getLogger("timm").setLevel(logging.ERROR)
    architecture = IMAGE_TEXT_MODELS[name].architecture if name in IMAGE_TEXT_MODELS else name
    stored = model_args["pretrained_cfg"] if model_args else None
    config = timm.get_pretrained_cfg(architecture) if stored is None else timm.models.PretrainedCfg(**stored)
    options: dict[str, Any] = (model_args or {"model_name": architecture}) | {"num_classes": 0}
    if config and (config.fixed_input_size or "img_size" in options):
        options["img_size"] = size
    if weights is None and not (name in IMAGE_TEXT_MODELS or (config and config.has_weights)):
        raise InputError(f"timm has no pretrained weights for {name}. Give --weights FILE, or --weights random.")
    path = None if weights == "random" else weights or get_local_directory(name)

    def create_model(pretrained: bool, overlay: dict[str, Any] | None = None) -> nn.Module:
        try:
            return timm.create_model(**options, pretrained=pretrained, pretrained_cfg_overlay=overlay)
        except MemoryError:
            raise
        except Exception as error:  # The hub, safetensors and torch.load each have their own errors.
            cause = format_error(error)
            if not pretrained or isinstance(error, AssertionError):
                remedy = "Change --image-size."
                raise InputError(f"{name} cannot be built for {size} px images ({cause}). {remedy}") from error
            if path:
                raise InputError(f"{path} holds no weights for {name} ({cause}). Check --backbone.") from error
            file = os.path.realpath(overlay["file"]) if overlay and "file" in overlay else "the download"
            remedy = f"Delete {file} to fetch them again."
            raise FddError(f"The downloaded weights of {name} cannot be loaded ({cause}). {remedy}") from error

    if weights is None and name in IMAGE_TEXT_MODELS:
        network = create_model(True, {"state_dict": load_image_tower_weights(name)})
        network.pretrained_cfg.pop("state_dict", None)  # type: ignore[operator, union-attr]
        return network
    if weights == "random":
        return create_model(pretrained=False)
    overlay: dict[str, Any] = {}
    if not path:
        # timm would ask the hub for a newer revision even if the weights are cached.
        file = _fetch_published_weights(name, config)
        overlay = {"source": "", "file": str(file), "custom_load": file.suffix == ".npz"}
        if not model_args:
            return create_model(True, overlay)
    # timm discards a checkpoint's classifier only if it expects a different number of classes.
    overlay["num_classes"] = 1
    if weights and weights.endswith(".npz"):
        overlay |= {"source": "", "file": weights, "custom_load": True}
    elif weights:
        overlay |= {"source": "", "state_dict": read_weights(Path(weights), create_model(False)), "custom_load": False}
    network, second_network = create_model(True, overlay), create_model(True, overlay)
    # timm then loads with strict=False. A parameter that differs between two builds was not in the file.
    for (key, parameter), second_parameter in zip(network.named_parameters(), second_network.parameters(), strict=True):
        if not torch.equal(parameter, second_parameter):
            raise InputError(f"{path or name} lacks {key}, so it does not fit {name}. Check --backbone and --weights.")
    network.pretrained_cfg.pop("state_dict", None)  # type: ignore[operator, union-attr]
    return network
