"""`fdd train`."""

import time
from typing import Any

from fdd_cli.commands.adapt import is_child_run, resume_child_run
from fdd_cli.pipeline.image_loader import ImageLoader
from fdd_cli.pipeline.run_writer import RunWriter, lock_run
from fdd_cli.pipeline.runner import run_pipeline
from fdd_cli.pipeline.validation import check_spec, resolve_spec
from fdd_cli.runs.directory import RunDirectory
from fdd_cli.runtime.device import DeviceContext
from fdd_cli.schemas.runs import TrainReport
from fdd_cli.utils.errors import translate_resource_errors
from fdd_cli.utils.progress import log_info


@translate_resource_errors()
def train(*, resume: bool = False, overwrite: bool = False, **settings: Any) -> TrainReport:
    """Train on `source` and adapt to `target`. `settings` are the fields of the run spec."""
    start_time = time.monotonic()
    if resume and not overwrite and is_child_run(settings.get("out")):
        return resume_child_run(settings)
    spec, reason = resolve_spec(settings, resume and not overwrite)
    context = DeviceContext.from_config(spec.runtime, spec.model)

    def get_directory() -> RunDirectory:
        model = f"{spec.model.backbone} {'frozen' if spec.model.frozen else 'trained'}"
        log_info(f"Preset {spec.output.preset} ({reason}): {spec.loss.method_label}, {model}, on {context}.")
        check_spec(spec, context)
        return RunDirectory(spec.output.out) if spec.output.out else RunDirectory.create_default(spec, resume)

    with lock_run(get_directory, context, resume, overwrite) as run:
        writer = RunWriter(run, spec, resume)
        return run_pipeline(ImageLoader(spec, context, writer), writer, start_time)
