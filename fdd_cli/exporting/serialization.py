"""Serialization of a model as ONNX and torch.export programs, and its metadata (model.json)."""

import hashlib
import io
import logging
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import nn
from torch.nn.utils import parametrize

from fdd_cli.data.classes import Classes
from fdd_cli.models.classifier import Classifier
from fdd_cli.models.ensemble import Ensemble
from fdd_cli.schemas.data import PerImageFeatures
from fdd_cli.utils.errors import FddError
from fdd_cli.utils.files import to_json

#: An ONNX file is a protocol buffer, which is limited to 2 GiB.
_MAX_ONNX_BYTES = 2**31 - 2**24


class _Probabilities(nn.Module):
    def forward(self, log_probabilities: torch.Tensor) -> torch.Tensor:
        return log_probabilities.exp()


def count_per_image_features(head: Ensemble) -> PerImageFeatures:
    """Count the images whose feature vectors `head` stores, and which an export therefore discloses."""
    scorer = head.calibrator.scorer if head.calibrator else None
    kernel_point_count = len(head.correction.support_points) if head.correction else 0
    support_point_count = len(head.local_correction.support_points) if head.local_correction else 0
    return PerImageFeatures(
        source=len(scorer.source) if scorer else 0,
        target=len(scorer.target) if scorer else 0,
        labelled=kernel_point_count + support_point_count,
    )


def _remove_stack_traces(program: torch.export.ExportedProgram) -> None:
    """Delete each node's stack trace, which holds absolute paths and which both file formats would store."""
    for module in program.graph_module.modules():
        if isinstance(module, torch.fx.GraphModule):
            for node in module.graph.nodes:
                node.meta.pop("stack_trace", None)


def build_metadata(model: Classifier, weights_file: Path) -> str:
    """Return the text of model.json, which describes the model's input and output."""
    with weights_file.open("rb") as file:
        weights_hash = hashlib.file_digest(file, "sha256").hexdigest()
    metadata = {
        "exported_by": "fdd",
        "weights_sha256": weights_hash,
        "classes": model.classes,
        "side": model.side,
        "mode": "L" if model.channels == 1 else "RGB",
        "selected_channels": list(model.bands),
        "tones": None if model.intensity_ranges is None else [item._asdict() for item in model.intensity_ranges],
        "input": "images: uint8, N×side×side×channels; uncropped upright images, resized with a bicubic filter",
        "output": "probabilities: float32, N×classes; the largest is the confidence",
        "calibrated": model.head.calibrator is not None,
        # Novelty is 1 − a calibrated row's sum. Above the threshold, it is the confidence of the label `no_class`.
        "novelty_threshold": model.head.novelty_threshold,
        "no_class": Classes(model.classes, {}).unknown_label,
        "per_image_features": count_per_image_features(model.head).model_dump(),
    }
    return to_json(metadata)


def serialize_model(model: Classifier, formats: Sequence[str], metadata: str) -> dict[str, bytes]:
    """Return the file content for each of `formats`. This removes the parametrizations of `model` in place.

    The program maps uint8 images (N, side, side, channels) to probabilities (N, classes), and embeds `metadata`.
    """
    for layer in list(model.modules()):
        if parametrize.is_parametrized(layer):
            parametrize.remove_parametrizations(layer, "weight")
    network = nn.Sequential(model, _Probabilities()).eval().requires_grad_(False)
    example = (torch.zeros(2, model.side, model.side, model.channels, dtype=torch.uint8),)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    program = torch.export.export(network, example, dynamic_shapes=({0: torch.export.Dim.DYNAMIC},))
    _remove_stack_traces(program)
    contents = {}
    if "torch" in formats:
        # Write to memory, because torch's writer aborts the process if writing to a file fails.
        torch.export.save(program, archive := io.BytesIO(), extra_files={"model.json": metadata})
        contents["torch"] = archive.getvalue()
    if "onnx" in formats:
        if sum(tensor.nbytes for tensor in network.state_dict().values()) > _MAX_ONNX_BYTES:
            raise FddError("The model exceeds the 2 GiB limit of an ONNX file. Use --format torch.")
        onnx = torch.onnx.export(program, input_names=["images"], output_names=["probabilities"], verbose=False)
        assert onnx
        # The conversion inserts nodes that have their own stack traces.
        for node in onnx.model.graph.all_nodes():
            node.metadata_props.clear()
        onnx.model.metadata_props["model.json"] = metadata
        contents["onnx"] = onnx.model_proto.SerializeToString()
    return contents
