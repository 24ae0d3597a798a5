"""A run's tensor files. They are safetensors, never pickles."""

import json
import zlib
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from fdd_cli.runs.directory import FORMAT_VERSION, RunDirectory
from fdd_cli.runs.tensor_migration import Content, upgrade_tensors
from fdd_cli.utils.files import to_json, write_bytes


def _compute_checksum(tensors: Mapping[str, Tensor], metadata: Mapping[str, Any]) -> int:
    """Return a CRC-32 of the content, because safetensors validates only a file's layout."""
    checksum = zlib.crc32(to_json(metadata, indent=None).encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(tensors[name].flatten()[:, None].view(torch.uint8).numpy().data, checksum)
    return checksum


def write_tensors(file: Path, tensors: Mapping[str, Tensor], **metadata: Any) -> None:
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
    metadata = {"format_version": FORMAT_VERSION, **metadata}
    # One header key only: safetensors writes several in an order that varies from run to run.
    header = {"fdd": to_json(metadata | {"checksum": _compute_checksum(tensors, metadata)}, indent=None)}
    write_bytes(file, safetensors.torch.save(tensors, header))


def read_tensors(run: RunDirectory, file: Path) -> Content:
    """Return the tensors and the metadata of `file`, in the current format."""
    return upgrade_tensors(run, file, partial(_read_as_stored, run))


def _read_as_stored(run: RunDirectory, file: Path) -> Content:
    run.require_file(file)
    try:
        # Memory-mapped tensors would keep the file from being replaced on Windows.
        with safe_open(file, "pt", backend="pread") as stored:
            tensors = {name: stored.get_tensor(name) for name in stored.keys()}  # noqa: SIM118
            metadata = json.loads(stored.metadata()["fdd"])
        # Format 1 has no checksum.
        if metadata["format_version"] > 1 and metadata.pop("checksum") != _compute_checksum(tensors, metadata):
            raise run.make_damaged_error(file, "its content does not match its checksum")
    except (SafetensorError, ValueError, KeyError, TypeError) as error:
        raise run.make_damaged_error(file, error) from error
    return tensors, metadata
