"""Resolve a list whose images are spread over several directories."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from fdd_cli.data.images.formats import drop_sidecars, is_ignored_file, is_image_name
from fdd_cli.data.readers.layouts import get_split_name
from fdd_cli.data.readers.masks import has_mask_word
from fdd_cli.utils.text import format_list

_MAX_DEPTH = 4
_MAX_DIRECTORY_COUNT = 20_000


class ImageIndex:
    """The images up to `_MAX_DEPTH` directories below `root`, by file name and by name without the extension."""

    def __init__(self, root: Path, skip_test_split: bool, normalize_name: Callable[[str], str] = str) -> None:
        self.root, self._normalize_name = root, normalize_name
        self._paths_by_name: dict[str, list[str]] = defaultdict(list)
        self._image_counts: Counter[str] = Counter()
        level, directory_count = [""], 0
        for _ in range(_MAX_DEPTH + 1):
            if (directory_count := directory_count + len(level)) > _MAX_DIRECTORY_COUNT:
                break
            level = [child for directory in level for child in self._scan_directory(directory, skip_test_split)]

    def _scan_directory(self, directory: str, skip_test_split: bool) -> list[str]:
        """Index the images in `directory`, which is relative to the root, and return its subdirectories."""
        subdirectories = []
        for entry in list_entries(self.root / directory):
            if is_ignored_file(entry.name):
                continue
            if is_image_name(entry.name):
                self._image_counts[directory] += 1
                name = self._normalize_name(entry.name)
                for key in (name, os.path.splitext(name)[0]):
                    self._paths_by_name[key].append(directory + entry.name)
            elif os.path.isdir(entry) and not (skip_test_split and get_split_name(entry.name) == "test"):
                subdirectories.append(f"{directory}{entry.name}/")
        return subdirectories

    def find_files(self, path: str) -> list[str]:
        """Return the files, relative to the root, whose trailing directories agree with those of `path`."""
        directory, _, name = path.removeprefix("./").rpartition("/")
        files = self._paths_by_name.get(self._normalize_name(name), [])
        files = [file for file in files if file.rpartition("/")[2] == name] or files
        if directory:
            # Only a path from another machine may have leading directories that do not exist here.
            is_foreign = (directory.startswith("/") or ":" in directory) and not os.path.isdir(directory)
            parents = {file: "/" + file.rpartition("/")[0] for file in files}
            files = [
                file
                for file, parent in parents.items()
                if parent.endswith("/" + directory) or (is_foreign and directory.endswith(parent))
            ]
        if len(files) > 1:
            files = drop_sidecars(files)
            files = [file for file in files if not has_mask_word(file.rpartition("/")[0])] or files
            files = list({os.path.realpath(self.root / file): file for file in reversed(files)}.values())
        return files

    def drop_stray_matches(self, matches: dict[str, str]) -> dict[str, str]:
        """Drop isolated matches in directories that the list does not describe.

        If one directory holds nearly all listed images, the others are missing from it, and a file of the same name
        among unlisted images is a different image.
        """
        counts = Counter(map(_get_directory, matches.values()))
        if not counts or max(counts.values()) < 0.9 * len(matches):
            return matches
        isolated = {name for name, count in counts.most_common()[1:] if 2 * count < self._image_counts[name]}
        return {path: file for path, file in matches.items() if _get_directory(file) not in isolated}


def _get_directory(file: str) -> str:
    return file[: file.rfind("/") + 1]


def list_entries(directory: str | Path) -> list[os.DirEntry[str]]:
    """Return the entries of `directory` sorted by name, or none if it cannot be read."""
    try:
        with os.scandir(directory) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except (OSError, ValueError):
        return []


def match_paths(paths: Sequence[str], index: ImageIndex) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Return the absolute file of each path with one match, and the files of each path with several."""
    matches = {path: index.find_files(path) for path in paths}
    unique = index.drop_stray_matches({path: files[0] for path, files in matches.items() if len(files) == 1})
    ambiguous = {path: files for path, files in matches.items() if len(files) > 1}
    return {path: os.path.normpath(index.root / file) for path, file in unique.items()}, ambiguous


def format_directories(files: Iterable[str]) -> str:
    counts = Counter(map(os.path.dirname, files))
    return format_list((f"{directory}{os.sep} ({count:,})" for directory, count in counts.most_common()), 3)
