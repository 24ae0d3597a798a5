"""Match the rows of a labels file to images by content. A path matches only while its content is unchanged."""

import os
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from fdd_cli.data.annotations.annotation_set import AnnotationSet
from fdd_cli.data.annotations.file_format import LabelRow, format_image_id, format_row_numbers
from fdd_cli.data.annotations.path_index import PathIndex, normalize_path
from fdd_cli.data.dataset import Dataset
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.text import format_list


class Match(NamedTuple):
    path: str
    fingerprint: bytes


class Mismatch(Enum):
    #: The content at the path has changed since the labels file was written.
    CHANGED = auto()
    #: The row identifies an image that the domain lacks.
    REMOVED = auto()
    #: The path is neither in the domain nor in the path index.
    UNKNOWN = auto()


class RowMatcher:
    """Finds a row's image in one domain, or among the images that `earlier` holds a label for."""

    def __init__(self, file: Path, domain: Dataset, earlier: AnnotationSet, path_index: PathIndex) -> None:
        self.file, self.path_index = file, path_index
        samples = (*domain.samples, *(domain.test or ()))
        self.current = {sample.path: sample.fingerprint for sample in samples}
        self.earlier_by_id = {format_image_id(entry.key): entry for entry in earlier.labelled}
        self.earlier_by_path: dict[str, dict[bytes, str | None]] = {}
        for entry in earlier.entries:
            self.earlier_by_path.setdefault(entry.path, {})[entry.key] = entry.label
        self.available = {format_image_id(image.fingerprint): Match(image.path, image.fingerprint) for image in samples}
        self.available |= {image_id: Match(entry.path, entry.key) for image_id, entry in self.earlier_by_id.items()}
        self.finder = _PathFinder([*self.earlier_by_path, *self.current], file.parent)

    def match_row(self, row: LabelRow) -> Match | Mismatch:
        paths = self.finder.find_paths(row.path)
        if row.image_id:
            return self._match_by_id(row, row.image_id, paths)
        if not paths:
            recorded = map(self.path_index.get_fingerprint, self.finder.get_absolute_paths(row.path))
            key = next(filter(None, recorded), None)
            return self.available.get(format_image_id(key), Mismatch.REMOVED) if key else Mismatch.UNKNOWN
        first, *others = (self._match_by_path(row, path) for path in paths)
        for path, other in zip(paths[1:], others, strict=True):
            if not (isinstance(first, Match) and isinstance(other, Match) and first.fingerprint == other.fingerprint):
                raise InputError(
                    f"Row {row.number} of {self.file}: {row.path} could be {paths[0]} or {path}. "
                    "Add more of its directories."
                )
        return first

    def _match_by_id(self, row: LabelRow, image_id: str, paths: Sequence[str]) -> Match | Mismatch:
        # An earlier label stays with its image, even if a newer file now has the same name.
        entry = self.earlier_by_id.get(image_id)
        is_earlier = entry is not None and _get_file_name(entry.path) == _get_file_name(row.path)
        current_ids = {format_image_id(self.current[path]) for path in paths if path in self.current}
        if current_ids and image_id not in current_ids and not is_earlier:
            return Mismatch.CHANGED
        return self.available.get(image_id, Mismatch.REMOVED)

    def _match_by_path(self, row: LabelRow, path: str) -> Match | Mismatch:
        earlier = self.earlier_by_path.get(path, {})
        keys = {key for key in (self.current.get(path), self.path_index.get_fingerprint(path), *earlier) if key}
        if len(keys) > 1:
            return Mismatch.CHANGED
        (key,) = keys
        return Match(path, key) if format_image_id(key) in self.available else Mismatch.REMOVED


def require_unchanged_images(file: Path, rows: Sequence[LabelRow], matches: Sequence[Match | Mismatch]) -> None:
    changed = [row for row, match in zip(rows, matches, strict=True) if row.label and match is Mismatch.CHANGED]
    if not changed:
        return
    remedy = "Restore the images, delete the rows, or label the new images in a file from `fdd label`"
    if not all(row.image_id for row in changed):
        remedy += ", keeping its image_id column"
    raise InputError(
        f"{format_row_numbers(changed)} of {file}: the content of {format_list((row.path for row in changed), 3)} has "
        f"changed, so the label may belong to another image. {remedy}."
    )


def _get_file_name(path: str) -> str:
    return normalize_path(path).rpartition("/")[2]


class _PathFinder:
    """Finds known paths by a whole path, a path relative to the labels file or the working directory, or a suffix."""

    def __init__(self, paths: Iterable[str], directory: Path) -> None:
        self.directory = directory
        self.paths = {normalize_path(path): path for path in paths}
        self.by_name: dict[str, list[str]] = {}
        for normalized in self.paths:
            self.by_name.setdefault(normalized.rpartition("/")[2], []).append(normalized)

    def get_absolute_paths(self, written: str) -> list[str]:
        return [os.path.abspath(os.path.join(base, os.path.expanduser(written))) for base in (self.directory, "")]

    def find_paths(self, written: str) -> list[str]:
        normalized, same_name = normalize_path(written), self.by_name.get(_get_file_name(written), [])
        if normalized in self.paths:
            return [self.paths[normalized]]
        for absolute_path in self.get_absolute_paths(written):
            if normalize_path(absolute_path) in self.paths:
                return [self.paths[normalize_path(absolute_path)]]
            if os.path.isfile(absolute_path):
                # An existing file matches another of the same name only if both resolve to one real path.
                real_path = os.path.realpath(absolute_path)
                return [self.paths[path] for path in same_name if os.path.realpath(self.paths[path]) == real_path][:1]
        return [self.paths[path] for path in same_name if path.endswith("/" + normalized.removeprefix("./"))]
