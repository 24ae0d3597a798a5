"""`--label-these`: a random sample of the target for a person to label, and the intervals that it gives."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from fdd_cli.data.annotations.file_format import (
    LabelRow,
    format_image_id,
    format_row_numbers,
    read_all_rows,
    require_no_labels,
)
from fdd_cli.data.annotations.loading import deduplicate_rows, resolve_class_names
from fdd_cli.data.annotations.matching import Match, Mismatch, RowMatcher, require_unchanged_images
from fdd_cli.data.annotations.path_index import PathIndex
from fdd_cli.data.annotations.selection import sort_in_sample_order
from fdd_cli.data.classes import UNKNOWN
from fdd_cli.data.dataset import Dataset, Sample
from fdd_cli.data.readers.columns import normalize_header
from fdd_cli.pipeline.stored_run import StoredRun
from fdd_cli.runs.data_files import read_manifest
from fdd_cli.schemas.theory import LabelledSample
from fdd_cli.theory.confidence_limits import BinomialCount, estimate_prediction_powered_rate, widen_interval
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.files import to_csv
from fdd_cli.utils.outputs import OutputFile
from fdd_cli.utils.progress import log_info
from fdd_cli.utils.text import format_list

_MAX_PREDICTED = 10_000
#: A sample is refused if its unmeasured images exceed both this count and this fraction of its labelled ones.
_MAX_UNMEASURED_COUNT, _MAX_UNMEASURED_FRACTION = 3, 0.25
#: The level of the test for whether the user took training labels from among the sample's rows.
_OVERLAP_DELTA = 0.01


def draw_random_sample(target: Dataset, count: int) -> list[Sample]:
    order = sort_in_sample_order(target.eval_samples)
    if not 1 <= count <= len(order):
        raise InputError(f"--label-these takes a number from 1 to {len(order):,}, the size of the target.")
    return order[:count]


def write_sample(run: StoredRun, target: Dataset, count: int, out: Path, overwrite: bool) -> None:
    """Write the sample without predictions, which would bias the labels. A labelled file keeps its rows, and grows."""
    samples, rows = draw_random_sample(target, count), _read_labelled_sample_file(out)
    if rows and not overwrite:
        raise InputError(f"{out} has changed: it has labels. Add --overwrite to keep them, and to append the new rows.")
    matches = _match_rows(run, target, out, rows)
    present = {match.fingerprint for match in matches if isinstance(match, Match)}
    columns = ["path", "label", "image_id"]
    own_keys = set(map(normalize_header, columns))
    other_columns = [name for name in (rows[0].cells if rows else ()) if normalize_header(name) not in own_keys]
    kept = [
        (
            *((match.path, row.label, format_image_id(match.fingerprint)) if isinstance(match, Match) else row[1:4]),
            *(row.cells.get(name) for name in other_columns),
        )
        for row, match in zip(rows, matches, strict=True)
    ]
    added = [(s.path, "", format_image_id(s.fingerprint)) for s in samples if s.fingerprint not in present]
    OutputFile.from_path(out, overwrite).write(
        to_csv([*columns, *other_columns], [*kept, *added], for_spreadsheet=True)
    )
    if kept:
        log_info(f"{out}: kept {len(kept):,} row(s) with their labels, and appended {len(added):,}.")


def _read_labelled_sample_file(file: Path) -> list[LabelRow]:
    """Return the rows of `file` if it is a sample with labels. Any other file with labels is refused."""
    try:
        rows = read_all_rows(file)
    except InputError:
        rows = []
    if any(row.label for row in rows) and not _has_selected_rows(rows):
        return rows
    require_no_labels(file)
    return []


def _has_selected_rows(rows: Sequence[LabelRow]) -> bool:
    return any(row.query or row.selection == "user" or "suggestion" in map(normalize_header, row.cells) for row in rows)


def _match_rows(run: StoredRun, target: Dataset, file: Path, rows: Sequence[LabelRow]) -> list[Match | Mismatch]:
    if not rows:
        return []
    path_index = PathIndex.from_record(read_manifest(run.directory), run.spec.data.target, target)
    matches = list(map(RowMatcher(file, target, run.annotations, path_index).match_row, rows))
    require_unchanged_images(file, rows, matches)
    return matches


def evaluate_sample(run: StoredRun, target: Dataset, file: Path, delta: float) -> LabelledSample:
    """Measure the run's error on the sample in `file`, less the images that trained it. `target` excludes those."""
    rows = read_all_rows(file)
    if _has_selected_rows(rows):
        raise _not_random(file, "were chosen for training")
    matches = _match_rows(run, target, file, rows)
    names = resolve_class_names(file, rows, run.classes, add_classes=False)
    found = deduplicate_rows(file, rows, matches, names)
    absent = [row for row, match in zip(rows, matches, strict=True) if isinstance(match, Mismatch)]
    order = sort_in_sample_order(target.eval_samples)
    samples = [sample for sample in order if sample.fingerprint in found]
    limit = max(_MAX_UNMEASURED_COUNT, _MAX_UNMEASURED_FRACTION * len(samples))
    if Mismatch.UNKNOWN in matches or len(absent) > limit or not found:
        raise InputError(
            f"{format_row_numbers(absent)} of {file}: {format_list((row.path for row in absent), 3)} not found in "
            f"{target.reference}. Give the sample's images with --data, or draw a new sample with --label-these."
        )
    if not samples:
        raise _not_random(file, "have all trained the model")
    is_declared_random = all(row.selection == "random" for row in rows)
    missing_count = 0 if is_declared_random else _count_missing_rows(run, file, order, samples, limit)
    if blank := [found[s.fingerprint].path for s in samples if found[s.fingerprint].label is None]:
        raise InputError(
            f"{len(blank)} row(s) of {file} have no label: {format_list(blank, 3)}. Omitting hard images would bias "
            f"the interval, so fill in every row, with '{run.classes.unknown_label}' for an image of no class."
        )
    index = {name: i for i, name in enumerate(run.classes.names)}
    labels = [index.get(str(found[sample.fingerprint].label), UNKNOWN) for sample in samples]
    # So many images give their mean confidence precisely enough.
    others = [sample for sample in order if sample.fingerprint not in found][: max(_MAX_PREDICTED, 10 * len(samples))]
    predictions = run.predict(Dataset(target.reference, [*samples, *others]))
    is_wrong, error_probability = predictions.labels[: len(samples)] != labels, 1 - predictions.confidence.astype(float)
    errors = BinomialCount(int(is_wrong.sum()), len(samples))
    estimate, narrowed = estimate_prediction_powered_rate(
        is_wrong.astype(float), error_probability[: len(samples)], np.resize(error_probability, len(order)), delta
    )
    corrected_count = _count_rows_selected_for_training(run, target, found)
    unmeasured_count = len(absent) + missing_count + corrected_count
    total = errors.total + unmeasured_count
    return LabelledSample(
        count=errors.total,
        errors=errors.successes,
        trained_on=len(found) - len(samples),
        unmeasured=unmeasured_count,
        interval=(
            BinomialCount(errors.successes, total).lower_limit(delta / 2),
            BinomialCount(errors.successes + unmeasured_count, total).upper_limit(delta / 2),
        ),
        estimate=(estimate * errors.total + corrected_count) / (errors.total + corrected_count),
        narrowed_interval=widen_interval(narrowed, unmeasured_count / total),
    )


def _not_random(file: Path, cause: str) -> InputError:
    return InputError(
        f"The images in {file} {cause}, so they are not a random sample and cannot give the exact interval. "
        "Draw one with --label-these 100."
    )


def _count_missing_rows(
    run: StoredRun, file: Path, order: Sequence[Sample], samples: Sequence[Sample], limit: float
) -> int:
    """Count the images that precede the last of `samples` in `order`, and have no row. New images can be among them."""
    prefix_length = next(rank for rank, sample in enumerate(order, 1) if sample is samples[-1])
    missing = {sample.fingerprint for sample in order[:prefix_length]} - {sample.fingerprint for sample in samples}
    # A run without a parent had all of its images when its sample was drawn, so their rows were deleted.
    is_deleted = not run.directory.read_spec().parent and any(
        row.tobytes() in missing for row in (read_manifest(run.directory)["target"] if missing else ())
    )
    if is_deleted or len(missing) > limit:
        raise InputError(
            f"{file} is not a random sample of these images: it lacks {len(missing):,} of the first {prefix_length:,} "
            "in the sample order, so rows or images were added or removed. Restore the rows, or append them with "
            f"--label-these {prefix_length} --out {file} --overwrite. If you drew the images at random yourself, add "
            "a 'selection' column that says 'random'."
        )
    return len(missing)


def _count_rows_selected_for_training(run: StoredRun, target: Dataset, found: dict[bytes, LabelRow]) -> int:
    """Count the sample's user-selected training images, if chance does not explain them. They may be its mistakes."""
    present = {sample.fingerprint for sample in (*target.samples, *target.eval_samples)} | found.keys()
    selected = {entry.key for entry in run.annotations.labelled if not entry.is_representative}
    overlap = BinomialCount(len(selected & found.keys()), len(found))
    return overlap.successes if overlap.lower_limit(_OVERLAP_DELTA) > len(selected & present) / len(present) else 0
