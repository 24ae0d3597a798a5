"""Extract a network's state dict from a training framework's checkpoint, without executing code from the file."""

import re
import zipfile
from collections import Counter, OrderedDict
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import safe_open
from torch import Tensor, nn

from fdd_cli.utils.errors import InputError

#: The key components that torch.compile, FSDP and activation checkpointing insert.
_WRAPPER_PATTERN = re.compile(r"(?<![^.])(_orig_mod|_fsdp_wrapped_module|_checkpoint_wrapped_module)\.")
_COMMON_PREFIX_PATTERN = re.compile(r"((state_dict|model|module|backbone|ema)(_state_dict|_ema)?\.)*")
_EMA_PATTERN = re.compile(r"(?<![a-z])ema(?![a-z])")
_MAX_NESTING_DEPTH = 4


class _ObjectStub:
    """A stub for an unpickled object that is not a tensor, such as a trainer's configuration."""

    def __init__(self, *_: object) -> None:
        pass

    def __setstate__(self, _: object) -> None:
        pass


class _MappingStub:
    """A stub for an object that may be a mapping. The `weights_only` unpickler sets items only on built-in dicts."""

    def __new__(cls, *_: object) -> Any:
        return OrderedDict()


def _load_checkpoint(file: Path) -> object:
    if file.suffix.lower() == ".safetensors":
        return safetensors.torch.load_file(file)
    if not zipfile.is_zipfile(file):
        raise InputError(
            f"{file} is truncated, holds no weights, or has the format from before PyTorch 1.6, which torch cannot "
            "read safely. Copy it again, or save it again with a newer torch."
        )
    unsafe_globals = torch.serialization.get_unsafe_globals_in_checkpoint(file)
    stubs: list[Any] = [(_ObjectStub if name.startswith("numpy") else _MappingStub, name) for name in unsafe_globals]
    with torch.serialization.safe_globals(stubs):
        return torch.load(file, map_location="cpu", weights_only=True)


def read_metadata(file: Path) -> object:
    """Return what `file` stores beside its tensors. Call this after `read_weights`, which reports damage."""
    if file.suffix.lower() == ".safetensors":
        with safe_open(file, "pt") as stored:
            return stored.metadata()
    return None if file.suffix == ".npz" else _load_checkpoint(file)


def _iter_tensors(content: object, prefix: str = "", depth: int = 0) -> Iterator[tuple[str, Tensor]]:
    """Yield each tensor in nested dicts with its dotted key, without the components that `_WRAPPER_PATTERN` matches."""
    if isinstance(content, Tensor):
        yield _WRAPPER_PATTERN.sub("", prefix.removesuffix(".")), content
    elif isinstance(content, dict) and depth < _MAX_NESTING_DEPTH:
        for key, value in dict.items(content):
            yield from _iter_tensors(value, f"{prefix}{key}.", depth + 1)


def read_weights(file: Path, network: nn.Module) -> dict[str, Tensor]:
    """Return the state dict for `network` from `file`, without the key prefixes and wrappers added in training."""
    remedy = "Save the model's state_dict() with torch.save or safetensors."
    try:
        tensors = dict(_iter_tensors(_load_checkpoint(file)))
    except (MemoryError, PermissionError, InputError):
        raise
    except Exception as error:  # Corrupt files raise many types, and torch's message advises unsafe loading.
        raise InputError(f"{file} is damaged, or cannot be read without running code from it. {remedy}") from error
    if not tensors:
        raise InputError(f"{file} holds no named tensors. {remedy}")
    expected = dict(network.named_parameters()).keys()
    state_dicts = {
        prefix: {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}
        for prefix in _find_key_prefixes(tensors, expected)
    }
    first, *others = state_dicts.values()
    present = expected & first.keys()
    if not all(name in other and torch.equal(first[name], other[name]) for other in others for name in present):
        names = " and ".join(prefix.rstrip(".") or "the top level" for prefix in state_dicts)
        raise InputError(f"{file} holds several such networks, under {names}. Save one of them in a separate file.")
    if expected <= first.keys():
        _require_same_layers(file, first.keys(), network)
    return first


def _find_key_prefixes(names: Collection[str], expected: Collection[str]) -> list[str]:
    """Return the key prefixes under which the most `expected` names occur. As in timm, EMA weights are preferred."""
    counts = Counter(
        name[:start]
        for name in names
        for start in (0, *(dot.end() for dot in re.finditer(r"\.", name)))
        if name[start:] in expected
    )
    if 2 * max(counts.values(), default=0) < len(expected):
        # The keys follow the original implementation, and timm may be able to convert them.
        counts = Counter(match[0] for match in map(_COMMON_PREFIX_PATTERN.match, names) if match)
    max_count = max(counts.values())
    best = [prefix for prefix, count in counts.items() if count == max_count]
    return [prefix for prefix in best if _EMA_PATTERN.search(prefix.lower())] or best


def _require_same_layers(file: Path, names: Collection[str], network: nn.Module) -> None:
    """Raise InputError if the checkpoint has extra blocks or lacks BatchNorm statistics.

    Checking parameters alone is insufficient: ResNet-34, for example, has every parameter of ResNet-18.
    """
    expected = network.state_dict().keys()
    layers = dict(network.named_modules()).keys()
    stacks = [f"{name}." for name in layers if any(key.startswith(f"{name}.0.") for key in expected)]
    for name in sorted(names - expected):
        for stack in stacks:
            index = name.removeprefix(stack).partition(".")[0]
            if name.startswith(stack) and index.isdigit() and stack + index not in layers:
                raise InputError(f"{file} is of a deeper network: it also has {stack}{index}. Check --backbone.")
    for name in sorted(expected - names):
        if name.endswith("running_mean"):
            raise InputError(f"{file} lacks {name}. Save the model's state_dict(), not its parameters alone.")
