"""Merge the rows of a labels file into a run's annotations."""

import difflib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from fdd_cli.data.annotations.annotation_set import Annotation, AnnotationSet
from fdd_cli.data.annotations.file_format import LabelRow, format_row_numbers, read_label_rows
from fdd_cli.data.annotations.matching import Match, Mismatch, RowMatcher, require_unchanged_images
from fdd_cli.data.annotations.path_index import PathIndex
from fdd_cli.data.classes import Classes, normalize_class_name
from fdd_cli.data.dataset import Dataset
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.progress import log_info
from fdd_cli.utils.text import format_list


def read_annotations(
    file: Path, domains: Iterable[Dataset], earlier: AnnotationSet, path_index: PathIndex, add_classes: bool
) -> AnnotationSet:
    """Return the `earlier` labels with those of `file`, which may name their images and the images of `domains`.

    The first domain is the target. Each later one is read only while a labelled row has no image.
    """
    rows = read_label_rows(file)
    names = resolve_class_names(file, rows, earlier.classes, add_classes)
    matches = _match_rows(file, rows, domains, earlier, path_index)
    row_by_key = deduplicate_rows(file, rows, matches, names)
    old_labels = {entry.key: entry.label for entry in earlier.labelled}
    if corrected := [r for key, r in row_by_key.items() if r.label and old_labels.get(key) not in (None, r.label)]:
        log_info(f"{format_row_numbers(corrected)} of {file}: the new label replaces an earlier one.")
    return earlier.merge(
        Annotation(path=row.path, fingerprint=key.hex(), label=row.label, selection=row.selection, query=row.query)
        for key, row in row_by_key.items()
    )


def _match_rows(
    file: Path, rows: Sequence[LabelRow], domains: Iterable[Dataset], earlier: AnnotationSet, path_index: PathIndex
) -> list[Match | Mismatch]:
    matches: list[Match | Mismatch] = [Mismatch.UNKNOWN] * len(rows)
    for domain in domains:
        matcher = RowMatcher(file, domain, earlier, path_index)
        for index, row in enumerate(rows):
            if isinstance(matches[index], Mismatch):
                match = matcher.match_row(row)
                if isinstance(match, Match) or matches[index] is not Mismatch.CHANGED:
                    matches[index] = match
        unmatched = [row for row, match in zip(rows, matches, strict=True) if row.label and isinstance(match, Mismatch)]
        if not unmatched:
            return matches
    require_unchanged_images(file, rows, matches)
    raise InputError(
        f"{format_row_numbers(unmatched)} of {file}: {format_list((row.path for row in unmatched), 3)} "
        f"{'is' if len(unmatched) == 1 else 'are'} not among the target's images. Correct the path, delete the row, "
        "or give the image's directory with --target."
    )


def deduplicate_rows(
    file: Path, rows: Sequence[LabelRow], matches: Sequence[Match | Mismatch], names: dict[str, str]
) -> dict[bytes, LabelRow]:
    """Return one row for each matched image, by fingerprint, with the matched path and the class from `names`."""
    row_by_key: dict[bytes, LabelRow] = {}
    written_paths = {row.number: row.path for row in rows}
    for written, match in zip(rows, matches, strict=True):
        if isinstance(match, Mismatch):
            continue
        row = written._replace(path=match.path, label=names.get(written.label or ""))
        first = row_by_key.setdefault(match.fingerprint, row)
        if first.label is None:
            row_by_key[match.fingerprint] = row
        elif row.label not in (None, first.label):
            first_path = written_paths[first.number]
            image = first_path if first_path == written.path else f"one image ({first_path} and {written.path})"
            raise InputError(
                f"Rows {first.number} and {row.number} of {file} label {image} as both '{first.label}' and "
                f"'{row.label}'. Give each image one class."
            )
    return row_by_key


def resolve_class_names(file: Path, rows: Sequence[LabelRow], classes: Classes, add_classes: bool) -> dict[str, str]:
    """Map each label in `rows` to a class name. Raise for a new class, unless `add_classes` is set."""
    names: dict[str, str] = {}
    rows_by_new_class: dict[str, list[LabelRow]] = {}
    for row in rows:
        if row.label is None:
            continue
        # A column of numbers with blanks is written by pandas as floats, such as 3.0.
        known = classes.find(row.label) or classes.find(re.sub(r"^(\d+)\.0+$", r"\1", row.label))
        key = normalize_class_name(row.label)
        if known is None and key != classes.unknown_label:
            rows_by_new_class.setdefault(key, []).append(row)
        names[row.label] = known or (key if key == classes.unknown_label else str(rows_by_new_class[key][0].label))
    if rows_by_new_class and not add_classes:
        errors = [_describe_unknown_class(file, group, classes) for group in rows_by_new_class.values()]
        more = f" {len(errors) - 5} more labels are not classes either." if len(errors) > 5 else ""
        raise InputError(
            f"{' '.join(errors[:5])}{more} Correct the label, write '{classes.unknown_label}' for an image in none "
            "of the classes, or add the class to the run with --add-classes."
        )
    return names


def _describe_unknown_class(file: Path, rows: Sequence[LabelRow], classes: Classes) -> str:
    by_key = {normalize_class_name(name): name for name in [classes.unknown_label, *classes.names]}
    (match,) = difflib.get_close_matches(normalize_class_name(str(rows[0].label)), by_key, n=1, cutoff=0)
    return f"{format_row_numbers(rows)} of {file}: '{rows[0].label}' is not a class; the nearest is '{by_key[match]}'."
