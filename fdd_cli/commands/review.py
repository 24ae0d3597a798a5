"""`fdd review`: one HTML page to look through a run's predictions, and to label images."""

import shlex
from typing import Any

from fdd_cli.data.annotations.file_format import open_output
from fdd_cli.data.dataset import Sample
from fdd_cli.pipeline.queries import select_images_to_label
from fdd_cli.pipeline.random_sample import draw_random_sample
from fdd_cli.pipeline.run_features import RunFeatures
from fdd_cli.pipeline.stored_run import PathLike, StoredRun
from fdd_cli.reporting.review_page import MAX_QUERY_COUNT, AnnotationJob, render_blind_page, render_review_page
from fdd_cli.reporting.run_images import classify_images, find_source_examples, format_task_name
from fdd_cli.schemas.data import ReviewReport
from fdd_cli.utils.errors import InputError, translate_resource_errors
from fdd_cli.utils.progress import log_info

_DEFAULT_COUNT = 20


@translate_resource_errors()
def review(
    run: PathLike,
    data: PathLike | None = None,
    count: int | None = None,
    out: PathLike | None = None,
    *,
    label_these: int | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> ReviewReport:
    """Write a page of a run's predictions, on which the `count` images that `label` picks can be labelled.

    With `label_these`, the page holds only that random sample of `bound`, and none of the model's predictions.
    """
    if count is not None and label_these is not None:
        raise InputError("--count picks images to train on, and --label-these draws images to measure on. Give one.")
    size = next(number for number in (label_these, count, _DEFAULT_COUNT) if number is not None)
    if not 1 <= size <= MAX_QUERY_COUNT:
        raise InputError(
            f"A page holds from 1 to {MAX_QUERY_COUNT:,} images to label, not {size:,}. For more, write a CSV with "
            "`fdd label` or `fdd bound --label-these`."
        )
    features = RunFeatures(StoredRun(run, settings), data)
    directory, is_blind = features.run.directory, label_these is not None
    output = open_output(out or (directory.sample_page_file if is_blind else directory.review_file), overwrite)
    job, html = _render_blind(features, size) if is_blind else _render_queries(features, size)
    for note in job.notes:
        log_info(note)
    return ReviewReport(
        files=[str(output.write(html.encode("utf-8", "replace")))],
        paths=[sample.path for sample in job.samples],
        labels_file=job.file_name,
        command=job.command,
    )


def _render_blind(features: RunFeatures, count: int) -> tuple[AnnotationJob, str]:
    samples, file = draw_random_sample(features.target, count), "label-these.csv"
    data = ["--data", features.target.reference] if features.data else []
    job = _build_job(features, samples, file, ["bound", str(features.run.directory.path), *data, "--labels", file], [])
    return job, render_blind_page(job)


def _render_queries(features: RunFeatures, count: int) -> tuple[AnnotationJob, str]:
    run, target, file, notes = features.run, features.target, "labels.csv", []
    predicted = classify_images(features, features.target_sample, features.target_features)
    try:
        samples = select_images_to_label(run, target.samples, count)[0]
    except InputError as error:
        samples = []
        notes.append(f"No images were picked to label. {error}")
    path, other = run.directory.path, features.data and target.reference not in run.spec.data.target
    arguments = ["adapt", str(path), *(["--target", target.reference] if other else []), "--labels", file]
    job = _build_job(
        features, samples, file, [*arguments, "--out", f"{path if path.name else path.resolve()}-next"], notes
    )
    picked = classify_images(features, samples, features.encode(samples, "the picks")) if samples else None
    return job, render_review_page(job, picked, predicted, len(target.eval_samples))


def _build_job(
    features: RunFeatures, samples: list[Sample], file: str, arguments: list[str], notes: list[str]
) -> AnnotationJob:
    run, data = features.run, features.target.reference if features.data else None
    try:
        examples = find_source_examples(features)
    except InputError as error:
        examples, notes = {}, [*notes, f"The page has no examples of the classes. {error}"]
    return AnnotationJob(
        title=format_task_name(run, data),
        samples=samples,
        classes=run.classes.names,
        unknown_label=run.classes.unknown_label,
        examples=examples,
        storage_id=repr((run.directory.path.resolve().as_posix(), features.target.reference, run.classes.names, file)),
        file_name=file,
        command=shlex.join(["fdd", *arguments]),
        threads=run.device_context.threads,
        notes=notes,
    )
