"""Upgrade of older runs' tensor files, in memory. Reading a stored run never rewrites it.

Each file carries its own version, so a resumed run can hold several formats. Format 1 has no features.safetensors,
which commands recompute as they would for any run that has lost it.
"""

import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor

from fdd_cli.runs.directory import RunDirectory

type Content = tuple[dict[str, Tensor], dict[str, Any]]

#: Regular expressions for the tensor keys of format 2, and their replacements in format 3.
_MODEL_KEYS = {
    r"\.likeness\.": ".scorer.",
    r"(\.(scorer|correction|local_correction))\.centre$": r"\1.center",
    r"\.scorer\.projection$": ".scorer.whitening",
    r"\.scorer\.reach$": ".scorer.max_norm",
    r"\.scorer\.members$": ".scorer.class_rows",
    r"\.scorer\.closeness$": ".scorer.median_similarity",
    r"\.scorer\.leads$": ".scorer.margins",
    r"\.scorer\.usual_lead$": ".scorer.reference_margin",
    r"\.calibrator\.sharpness$": ".calibrator.inverse_temperature",
    r"\.calibrator\.source_lead$": ".calibrator.source_margin",
    r"\.calibrator\.opinions$": ".calibrator.knn_probabilities",
    r"\.calibrator\.votes$": ".calibrator.ensemble_probabilities",
    r"\.correction\.trust$": ".correction.ensemble_weight",
    r"\.correction\.sharpness$": ".correction.kernel_gamma",
    r"\.correction\.anchors$": ".correction.support_points",
}
_CHECKPOINT_KEYS = {
    r"^terms\.": "losses.",
    r"^momentum\.(\d+)$": r"optimizer.\1.momentum_buffer",
    r"^streams\.target\.plain$": "samplers.target.reference_prior",
    r"^streams\.target\.trust$": "samplers.target.prior_weight",
}
_FEATURE_KEYS = {r"^held_out\.": "validation.", r"^source_mix$": "source_prior"}
_FORMAT_1_CHECKPOINT_KEYS = {
    r"^method\.": "terms.method.",
    r"^teacher\.": "streams.target.",
    r"^finished\.": "finished.source-only.",
}


def upgrade_tensors(run: RunDirectory, file: Path, read_file: Callable[[Path], Content]) -> Content:
    """Return the tensors and the metadata of `file` in the current format. `read_file` returns them as stored."""
    if (
        file == run.candidates_file
        and not file.is_file()
        and (model := read_file(run.model_file))[1]["format_version"] == 1
    ):
        return _upgrade_format_1_models(run, model, read_file, is_selected=False)
    tensors, metadata = read_file(file)
    if metadata["format_version"] == 1 and file == run.model_file:
        return _upgrade_format_1_models(run, (tensors, metadata), read_file, is_selected=True)
    if metadata["format_version"] == 1 and file == run.checkpoint_file:
        tensors = _rename_keys(tensors, _FORMAT_1_CHECKPOINT_KEYS)
    if metadata["format_version"] < 3:
        patterns = {
            run.model_file: _MODEL_KEYS,
            run.checkpoint_file: _CHECKPOINT_KEYS,
            run.features_file: _FEATURE_KEYS,
        }
        tensors = _rename_keys(tensors, patterns.get(file, {}))
    return tensors, metadata


def _rename_keys(tensors: dict[str, Tensor], replacements: Mapping[str, str]) -> dict[str, Tensor]:
    for pattern, replacement in replacements.items():
        tensors = {re.sub(pattern, replacement, key): tensor for key, tensor in tensors.items()}
    return tensors


def _upgrade_format_1_models(
    run: RunDirectory, model: Content, read_file: Callable[[Path], Content], is_selected: bool
) -> Content:
    """Return the selected model with any candidate on its backbone if `is_selected`, and otherwise the other models."""
    spec, baseline_file = run.read_spec().spec, run.format_1_baseline_file
    is_frozen, last = spec.model.frozen, "adapted" if spec.loss.adapts else "source-only"
    selected = run.read_report().selection.kept if run.is_finished else last
    candidates = ({"source-only": read_file(baseline_file)} if baseline_file.is_file() else {}) | {selected: model}
    defaults = {"recipes": None, "widths": None, "identities": model[1].get("trunks")}
    tensors: dict[str, Tensor] = {}
    models: dict[str, dict[str, Any]] = {}
    for name, (state, _) in candidates.items():
        backbone = "pretrained" if is_frozen else name
        if (is_frozen or name == selected) == is_selected:
            prefixes = {r"^backbone\.": f"{backbone}.backbone.", r"^head\.": f"{backbone}.head.parts.{name}.head."}
            tensors |= _rename_keys(state, prefixes)
            members = models.get(backbone, {}).get("members", {}) | {name: is_frozen}
            models[backbone] = defaults | {"members": members, "shares": {selected if is_frozen else name: 1.0}}
    if not (is_selected or is_frozen or "source-only" in candidates):
        models["pretrained"] = defaults | {"members": {}, "shares": {}}
    # Only a run that diverged keeps its checkpoint and has a model without a report.
    return tensors, {"models": models, "diverged": run.checkpoint_file.is_file() and not run.is_finished}
