"""`fdd label`: the images most worth labelling."""

from pathlib import Path
from typing import Any

from fdd_cli.data.annotations.file_format import format_query_file, require_no_labels
from fdd_cli.pipeline.queries import select_images_to_label
from fdd_cli.pipeline.stored_run import PathLike, StoredRun
from fdd_cli.schemas.annotations import LabelReport
from fdd_cli.utils.errors import translate_resource_errors
from fdd_cli.utils.outputs import OutputFile


@translate_resource_errors()
def label(
    run: PathLike,
    count: int = 20,
    out: PathLike = "labels.csv",
    data: PathLike | None = None,
    seed: int | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> LabelReport:
    """Write the images most worth labelling to a CSV file: each with a blank label and the model's suggestion."""
    stored = StoredRun(run, settings)
    require_no_labels(Path(out).expanduser())
    output = OutputFile.from_path(out, overwrite)
    domain = stored.open_target(data)
    samples, predictions = select_images_to_label(stored, domain.samples, count, seed)
    paths = [sample.path for sample in samples]
    require_no_labels(output.path)
    return LabelReport(
        run=str(run),
        data=domain.reference,
        out=str(output.write(format_query_file(samples, stored.get_class_names(predictions.labels)))),
        count=len(paths),
        paths=paths,
        classes=stored.classes.names,
        no_class=stored.classes.unknown_label,
        offered_before=len(stored.annotations.entries),
        is_target=not data or domain.reference in stored.spec.data.target,
    )
