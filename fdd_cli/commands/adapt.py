"""`fdd adapt`: a new run from an old one, for new labels, a new target or both. It reads no source image."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from fdd_cli.config.run_spec import ADAPT_SETTINGS, INFERENCE_SETTINGS, require_changeable, validate_settings
from fdd_cli.data.annotations.file_format import read_label_rows
from fdd_cli.pipeline.parent_loader import ParentLoader
from fdd_cli.pipeline.run_writer import RunWriter, lock_run
from fdd_cli.pipeline.runner import run_pipeline
from fdd_cli.pipeline.stored_run import PathLike, StoredRun
from fdd_cli.runs.directory import RunDirectory
from fdd_cli.schemas.runs import TrainReport
from fdd_cli.utils.errors import InputError, translate_resource_errors


@translate_resource_errors()
def adapt_run(
    run: PathLike,
    *,
    out: PathLike,
    target: PathLike | Sequence[PathLike] | None = None,
    labels: PathLike | None = None,
    label_budget: int = 0,
    resume: bool = False,
    overwrite: bool = False,
    **settings: Any,
) -> TrainReport:
    """Make a run in `out` from `run`, which is not modified. `label_budget` takes labels from the target itself."""
    start_time, directory = time.monotonic(), RunDirectory(out)
    if resume and not (target or labels or label_budget) and is_child_run(out):
        return resume_child_run({"out": out, **settings}, run)
    require_changeable(settings, ADAPT_SETTINGS, "A run keeps its parent's")
    requested = validate_settings(settings | {"target": target, "labels": labels}, partial=True)
    if label_budget < 0:
        raise InputError(f"--label-budget is a number of images, so it cannot be {label_budget}.")
    if not (requested.data.target or requested.annotation.labels or label_budget):
        raise InputError("Give --labels, --target or both. `fdd label` writes a file of images worth labelling.")
    if directory.path.resolve().is_relative_to(RunDirectory(run).path.resolve()):
        raise InputError(
            f"{directory.path} would change the run {run}, which adapt never does. Give --out a new directory."
        )
    if requested.annotation.labels:
        read_label_rows(Path(requested.annotation.labels))
    parent = StoredRun(run, {key: settings[key] for key in INFERENCE_SETTINGS if key in settings})
    with lock_run(lambda: directory, parent.device_context, resume, overwrite):
        loader = ParentLoader(parent, requested, {key: requested.to_settings()[key] for key in settings}, label_budget)
        return run_pipeline(loader, RunWriter(directory, loader.spec, resume), start_time)


def is_child_run(out: PathLike | None) -> bool:
    return out is not None and RunDirectory(out).is_started and RunDirectory(out).read_spec().parent is not None


def resume_child_run(settings: Mapping[str, Any], run: PathLike | None = None) -> TrainReport:
    """Resume a run that `adapt` started, with its stored settings."""
    stored = RunDirectory(settings["out"]).read_spec()
    values = {key: stored.to_settings()[key] for key in ("target", "labels", "label_budget", *ADAPT_SETTINGS)}
    if stored.spec.loss.is_custom:
        # Only the user may name code to load.
        del values["method"]
    return adapt_run(run or str(stored.parent), resume=True, **values | dict(settings))
