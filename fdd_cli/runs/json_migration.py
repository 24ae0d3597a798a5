"""Upgrade of older runs' JSON files, in memory. `tensor_migration` does the same for their tensor files."""

from typing import Any

from fdd_cli.schemas.runs import REWEIGHTED_PREFIX


def upgrade_json(file_name: str, content: dict[str, Any]) -> dict[str, Any]:
    """Return the `content` of spec.json or report.json in the current format."""
    version = content["format_version"]
    if version == 1 and file_name == "report.json":
        scores = {"source-only": content["source_only"], "adapted": content["adapted"]}
        selection = content["selection"] | {"shares": {content["selection"]["kept"]: 1.0}}
        return content | {"selection": selection, "candidates": {k: v for k, v in scores.items() if any(v.values())}}
    if version == 1:
        # Format 1 selected between two unaligned models, and read high-bit-depth images by the range of their type.
        settings = {"alignment": "none", "least_classes_kept": 0.0, "calibrate": False, "least_familiarity": 0.0}
        return content | settings | {"tones": None, "has_older_presets": True}
    if version == 2 and file_name == "report.json":
        reason = content["selection"]["reason"].replace("Hand labels set the shares. Before them: ", REWEIGHTED_PREFIX)
        return content | {"selection": content["selection"] | {"reason": reason}}
    return {key: value for key, value in content.items() if (version, key) != (2, "rule")}
