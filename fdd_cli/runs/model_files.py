"""Saving a run's models, and rebuilding them from the run directory.

A file holds models by the name of their backbone. Each has the backbone once, and every candidate that uses it.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from fdd_cli.config.components import ModelConfig
from fdd_cli.models.backbones.backbone import PRETRAINED, Backbone, build_backbone, build_lazy_backbone
from fdd_cli.models.backbones.pretrained import load_pretrained_backbone
from fdd_cli.models.calibrator import Calibrator
from fdd_cli.models.classifier import Classifier
from fdd_cli.models.ensemble import Alignment, Ensemble, EnsembleMember
from fdd_cli.models.heads import Head
from fdd_cli.models.label_correction import LabelCorrection
from fdd_cli.models.local_correction import LocalCorrection
from fdd_cli.runs.directory import RunDirectory
from fdd_cli.runs.tensor_files import read_tensors, write_tensors
from fdd_cli.utils.dicts import add_prefix, strip_prefix
from fdd_cli.utils.errors import InputError


def get_weight_hashes(backbone: Backbone) -> list[str]:
    return [trunk.weights_hash for trunk in backbone.trunks]


def load_run_backbone(config: ModelConfig, weight_hashes: list[str] | None) -> Backbone:
    """Load the pretrained backbone of a stored run, which recorded `weight_hashes`, or None in format 1."""
    if config.weights not in (None, "random"):
        # An older run used the normalization of the architecture's default tag, whatever the file declares.
        backbone = build_backbone(config, infer_normalization=False)
        if weight_hashes in (None, get_weight_hashes(backbone)):
            return backbone
    return load_pretrained_backbone(config)


def save_models(file: Path, models: Iterable[Classifier], save_pretrained: bool, **metadata: Any) -> None:
    tensors: dict[str, Tensor] = {}
    descriptions = {}
    for model in models:
        backbone, head = model.backbone, model.head
        # Candidates may share a head, and safetensors rejects shared memory.
        tensors |= {f"{backbone.name}.head.{key}": tensor.clone() for key, tensor in head.state_dict().items()}
        if save_pretrained or backbone.name != PRETRAINED:
            tensors |= add_prefix(f"{backbone.name}.backbone.", backbone.get_weights())
        descriptions[backbone.name] = {
            "recipes": {trunk.name: trunk.model_args for trunk in backbone.trunks},
            "identities": get_weight_hashes(backbone),
            "widths": backbone.widths,
            "channels": backbone.channels,
            # None for a linear head, and otherwise whether the head standardizes its input.
            "members": {name: getattr(member.head, "frozen", None) for name, member in head.members.items()},
            "shares": head.weights,
        }
    write_tensors(file, tensors, models=descriptions, **metadata)


def load_models(run: RunDirectory, file: Path) -> list[Classifier]:
    stored = run.read_spec()
    tensors, metadata = read_tensors(run, file)
    if metadata.get("diverged"):
        raise InputError(
            f"Training diverged in {run.path}, so its model is unfinished. Train again with --overwrite and a lower "
            "--lr or --weight, or with --precision fp32."
        )
    models, config, class_count = [], stored.spec.model, len(stored.classes)
    for name, description in metadata["models"].items():
        backbone = _load_backbone(run, file, config, description, strip_prefix(f"{name}.backbone.", tensors))
        backbone.name, widths, state = name, backbone.widths, strip_prefix(f"{name}.head.", tensors)
        members = {
            member: EnsembleMember(
                _build_head(config, widths, len(stored.source_classes), standardizes),
                Alignment(widths) if f"parts.{member}.alignment.shift" in state else None,
            )
            for member, standardizes in description["members"].items()
        }
        head = Ensemble(members, description["shares"])
        if correction_state := strip_prefix("correction.", state):
            head.correction = LabelCorrection(widths, class_count, correction_state)
        if local_state := strip_prefix("local_correction.", state):
            head.local_correction = LocalCorrection(widths, class_count, local_state)
        if calibrator_state := strip_prefix("calibrator.", state):
            head.calibrator = Calibrator(widths, calibrator_state)
        model = Classifier(backbone, _load_state(run, file, head, state), stored.classes)
        model.stored_ranges, model.bands = stored.tones, stored.spec.data.bands
        models.append(model.eval())
    return models


def _build_head(
    config: ModelConfig, widths: list[int], class_count: int, standardizes: bool | None
) -> Head | nn.Linear:
    if standardizes is None:
        return nn.Linear(sum(widths), class_count)
    return Head(config.model_copy(update={"frozen": standardizes}), widths, class_count)


def _load_state[Module: nn.Module](run: RunDirectory, file: Path, module: Module, state: dict[str, Tensor]) -> Module:
    try:
        module.load_state_dict(state)
    except RuntimeError as error:
        raise run.make_damaged_error(file, "its tensors do not fit spec.json") from error
    return module


def _load_backbone(
    run: RunDirectory, file: Path, config: ModelConfig, description: dict[str, Any], weights: dict[str, Tensor]
) -> Backbone:
    def build() -> Backbone:
        if weights:
            backbone = build_backbone(config.model_copy(update={"weights": "random"}), description["recipes"])
            return _load_state(run, file, backbone, weights)
        backbone = load_run_backbone(config, description["identities"])
        if description["identities"] not in (None, get_weight_hashes(backbone)):
            raise InputError(
                f"{run.path} was saved without its backbone, and the weights of {config.backbone} have changed "
                "since. Train it again."
            )
        return backbone.materialize()

    return build() if description["widths"] is None else build_lazy_backbone(config, description, build, weights)
