"""Reader for list files, which give each image's path and optionally its label."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from unicodedata import normalize

from fdd_cli.data.classes import normalize_class_name
from fdd_cli.data.dataset import Dataset, Sample
from fdd_cli.data.images.formats import is_system_file
from fdd_cli.data.readers.columns import ListRow
from fdd_cli.data.readers.path_resolver import PathResolver, find_resolver, find_upload_resolver
from fdd_cli.data.readers.tables import read_table
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.progress import log_info
from fdd_cli.utils.text import format_list

_INTEGER_LABEL = re.compile(r"([-+]?\d{1,100})(\.0*)?", re.ASCII)
#: How pandas, R and spreadsheets write a missing number.
_MISSING_VALUES = ("nan", "na", "<na>", "n/a", "#n/a", "null")


def read_list_file(file: Path, data_root: Path) -> Dataset:
    table = read_table(file)
    rows = drop_system_files(table.parse_rows(keep_upload_prefix=True))
    if not rows:
        raise InputError(f"{file} lists no images, only system files. List the images themselves.")
    paths = [row.path for row in rows]
    resolve = find_upload_resolver if table.has_upload_urls() else find_resolver
    resolver = resolve([path for path in paths if not path.startswith("#")] or paths, file, data_root)
    rows = [row for row in rows if not _is_comment(row.path, resolver)]
    return build_labelled_dataset(str(file), build_samples(rows, resolver, file), table.get_class_names_by_index())


def drop_system_files(rows: Sequence[ListRow]) -> list[ListRow]:
    return [r for r in rows if not any(map(is_system_file, r.path.split("/")[-2:])) and "__MACOSX/" not in r.path]


def _is_comment(path: str, resolver: PathResolver) -> bool:
    if not path.startswith("#") or resolver.has_file(path):
        return False
    return " " in path or resolver.has_file(path.lstrip("#"))


def build_samples(rows: Sequence[ListRow], resolver: PathResolver, file: Path) -> list[Sample]:
    """Convert the `rows` of `file` to samples with absolute paths. Raise if two rows label one image differently."""
    samples = [Sample(resolver.resolve(row.path), row.label) for row in rows]
    first_rows: dict[str, ListRow] = {}
    for sample, row in zip(samples, rows, strict=True):
        first = first_rows.setdefault(sample.path, row) if row.label else row
        if first is not row and normalize("NFC", first.label or "") != normalize("NFC", row.label or ""):
            raise InputError(
                f"Rows {first.number} and {row.number} of {file} label {row.path} as both '{first.label}' and "
                f"'{row.label}'. Give each image one class."
            )
    return samples


def build_labelled_dataset(reference: str, samples: list[Sample], number_names: dict[str, str]) -> Dataset:
    """Build a dataset whose labels are class names, or class indices if all of them are integers.

    An index is replaced by its entry in `number_names`, or by its images' directory if those correspond one to one.
    """

    def map_labels(names: dict[str, str]) -> list[Sample]:
        return [Sample(sample.path, names.get(sample.label or "")) for sample in samples]

    labels = {sample.label for sample in samples if sample.label is not None}
    _report_combined_labels(reference, labels)
    if number_names and not labels - {*number_names, *number_names.values()}:
        names = {name: name for name in number_names.values()} | number_names
        numbering = {normalize_class_name(number): name for number, name in number_names.items()}
        return Dataset(reference, map_labels(names), numbering=numbering)
    numbers = {label: match[1] for label in labels if (match := _INTEGER_LABEL.fullmatch(label))}
    if not numbers or any(label.lower() not in _MISSING_VALUES for label in labels - numbers.keys()):
        return Dataset(reference, samples)
    if _is_minus_one_unlabeled(reference, set(numbers.values())):
        numbers = {label: number for label, number in numbers.items() if number != "-1"}
    samples = map_labels(numbers)
    keys = {number: normalize_class_name(number) for number in numbers.values()}
    if len(set(keys.values())) < len(keys):
        return Dataset(reference, samples)  # Codes such as 01 and 001 are not indices.
    pairs = {(s.label, os.path.basename(os.path.dirname(s.path))) for s in samples if s.label is not None}
    directory_by_label = dict(pairs)
    if len(pairs) == len(directory_by_label) == len(set(directory_by_label.values())):
        numbering = {keys[number]: name for number, name in directory_by_label.items()}
        return Dataset(reference, map_labels(directory_by_label), numbering=numbering)
    return Dataset(reference, samples, numbered=not any(number.startswith("-") for number in keys))


def _report_combined_labels(reference: str, labels: set[str]) -> None:
    """Report labels such as `scab rust` that join other labels, as in a multi-label dataset."""
    tags = {label: _split_tags(label, labels) for label in labels}
    if combined := sorted(label for label in labels if len(tags[label]) > 1):
        tag_count = len(set().union(*tags.values()))
        log_info(
            f"{reference}: {format_list((repr(label) for label in combined), 4)} combine other labels, so the "
            f"{len(labels):,} labels use {tag_count:,} tags. fdd predicts one class for each image, and treats each "
            "combination as a separate class. To predict tags, train one run for each tag."
        )


def _split_tags(label: str, labels: set[str]) -> set[str]:
    """Return the tags that `label` joins, or `label` alone."""
    for separator in ("|", ";", ",", "+", "&", "/", None):
        tags = {tag.strip(" []'\"") for tag in label.split(separator)}
        # Class names rarely contain the first two separators, so not every tag has to occur alone.
        is_known = tags <= labels or (separator in ("|", ";") and tags & labels) or label.startswith(("['", '["'))
        if len(tags) > 1 and all(tags) and is_known:
            return tags
    return {label}


def _is_minus_one_unlabeled(reference: str, numbers: set[str]) -> bool:
    """Return whether the label -1 means unlabeled, as is conventional, rather than a class on a signed scale."""
    others = numbers - {"-1"}
    if others == numbers or others == {"1"} or any(number.startswith(("-", "+")) for number in others):
        return False
    if others == {"0", "1"}:
        raise InputError(
            f"In {reference}, -1 could mark unlabelled images, or be a class beside 0 and 1. Leave those labels "
            "empty in the first case, or write 1 as +1 in the second."
        )
    if others:
        log_info(f"{reference}: -1 marks unlabelled images.")
    return True
