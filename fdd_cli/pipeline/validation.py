"""Resolving the settings of `train` to a spec, and the checks of a spec that read no image."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fdd_cli.config.presets import resolve_settings
from fdd_cli.config.run_spec import RunSpec, validate_settings
from fdd_cli.data.annotations.file_format import read_label_rows
from fdd_cli.data.readers.descriptions import check_descriptions_file
from fdd_cli.data.readers.resolver import is_digit_dataset
from fdd_cli.losses import load_custom_loss
from fdd_cli.models.backbones.backbone import get_trunk_names, has_text_tower, with_absolute_paths
from fdd_cli.models.backbones.image_text import require_text_tower
from fdd_cli.models.backbones.pretrained import resolve_image_size
from fdd_cli.pipeline.recipes import build_recipe
from fdd_cli.pipeline.stages.align_domains import AlignDomains
from fdd_cli.runs.directory import RunDirectory
from fdd_cli.runs.metrics_logger import import_tensorboard_writer
from fdd_cli.runtime import distributed
from fdd_cli.runtime.compilation import should_compile
from fdd_cli.runtime.device import DeviceContext
from fdd_cli.utils.errors import InputError


def resolve_spec(settings: Mapping[str, Any], resume: bool) -> tuple[RunSpec, str]:
    """Return the full spec of `settings`, and the reason for its preset."""
    given = validate_settings(settings, partial=True)
    run = RunDirectory(given.output.out) if resume and given.output.out else None
    references = [*given.data.source, *given.data.target]
    if run and (not references or (run.is_started and run.read_spec().has_older_presets)):
        spec, reason = run.read_spec().spec.with_overrides(**settings), "from the run"
        require_explicit_method(spec, settings)
    else:
        are_digits = all(map(is_digit_dataset, references))
        spec = resolve_settings(settings, "digits" if are_digits else "frozen")
        reason = "as asked" if given.output.preset else "the default for digit domains" if are_digits else "the default"
        if not (spec.data.source and spec.data.target):
            raise InputError("Give --source and --target. For example: --source demo/printed --target demo/handwritten")
        if run and run.is_started and "image_size" not in spec.model.model_fields_set:
            spec = spec.with_overrides(image_size=run.read_spec().spec.model.image_size)
    return spec.with_overrides(**resolve_image_size(with_absolute_paths(spec.model)).to_settings()), reason


def require_explicit_method(spec: RunSpec, settings: Mapping[str, Any]) -> None:
    """Raise InputError if `spec`, which comes from a run directory, names code that the user's `settings` do not."""
    if spec.loss.is_custom and "method" not in settings:
        raise InputError(
            f"The run was trained with the custom loss {spec.loss.method}, and fdd never loads code that only a run "
            "names. If you trust that code, give it again with --method."
        )


def uses_class_names(spec: RunSpec) -> bool:
    return (
        spec.zero_shot.names
        and has_text_tower(spec.model)
        and any(isinstance(s, AlignDomains) for s in build_recipe(spec))
    )


def check_spec(spec: RunSpec, context: DeviceContext) -> None:
    """Raise InputError for everything that can be rejected without reading an image."""
    if spec.annotation.labels:
        read_label_rows(Path(spec.annotation.labels))
    get_trunk_names(spec.model)
    if spec.loss.is_custom:
        load_custom_loss(spec.loss.method)
    if uses_class_names(spec):
        require_text_tower()
        if spec.zero_shot.descriptions:
            check_descriptions_file(Path(spec.zero_shot.descriptions).expanduser())
    elif spec.zero_shot.descriptions:
        raise InputError("These settings read no class names. Use --preset best as it is, or drop --descriptions.")
    should_compile(spec.runtime, context.device, 0)
    if spec.output.tensorboard:
        import_tensorboard_writer()
    for batch_size in (stage.spec.trainer.batch_size for stage in build_recipe(spec)):
        if batch_size % (rank_count := distributed.get_world_size()):
            raise InputError(f"{rank_count} processes cannot share batches of {batch_size}. Change --batch-size.")
