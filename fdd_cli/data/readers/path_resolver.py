"""Resolution of the paths in a list file to files on this machine."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from fdd_cli.data.images.formats import drop_sidecars, is_ignored_file, is_image_name
from fdd_cli.data.readers.label_studio import normalize_upload_name
from fdd_cli.data.readers.layouts import get_split_name, split_words
from fdd_cli.data.readers.masks import has_mask_word
from fdd_cli.data.readers.multi_directory import ImageIndex, format_directories, list_entries, match_paths
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.progress import log_info
from fdd_cli.utils.text import format_list

_MAX_SUBDIRECTORIES = 200


class PathResolver:
    """Resolves a list's paths against the directory `base`, after stripping their first `prefix_length` characters."""

    def __init__(self, base: Path, prefix_length: int = 0) -> None:
        self.base, self.prefix_length = base, prefix_length
        self._files_by_stem: dict[str, dict[str, list[str]]] = {}

    def find_files(self, path: str) -> list[str]:
        """Return the file for `path`, or each image with that stem if `path` has no image extension."""
        full_path = os.path.normpath(os.path.join(self.base, path[self.prefix_length :]))
        if is_image_name(full_path):
            return [full_path]
        directory, stem = os.path.split(full_path)
        if directory not in self._files_by_stem:
            self._files_by_stem[directory] = {}
            for entry in list_entries(directory):
                if is_image_name(entry.name):
                    self._files_by_stem[directory].setdefault(os.path.splitext(entry.name)[0], []).append(entry.path)
        return drop_sidecars(self._files_by_stem[directory].get(stem, [full_path]))

    def has_file(self, path: str) -> bool:
        return os.path.isfile(self.find_files(path)[0])

    def resolve(self, path: str) -> str:
        """Return the file for `path`, which may not exist. Raise if several files match."""
        first, *others = self.find_files(path)
        if others:
            raise InputError(f"'{path}' could be {first} or {others[0]}. Add the extensions in the list.")
        return first


class MappedPathResolver(PathResolver):
    """Files that were matched one by one. An unmatched path is relative to `base`, and is later reported missing."""

    def __init__(self, base: Path, files_by_path: dict[str, str]) -> None:
        super().__init__(base)
        self.files_by_path = files_by_path

    def find_files(self, path: str) -> list[str]:
        return [self.files_by_path[path]] if path in self.files_by_path else super().find_files(path)


def _list_subdirectories(*directories: Path) -> list[Path]:
    """Return the subdirectories of `directories`, or none if there are more than `_MAX_SUBDIRECTORIES`."""
    entries = (entry for directory in directories for entry in list_entries(directory))
    entries = (entry for entry in entries if not (is_ignored_file(entry.name) or is_image_name(entry.name)))
    found = [Path(entry.path) for entry in entries if os.path.isdir(entry)]
    return found if len(found) <= _MAX_SUBDIRECTORIES else []


def find_resolver(paths: Sequence[str], file: Path, data_root: Path) -> PathResolver:
    """Find the directory of `paths`: that of the list `file`, or a nearby one after stripping another machine's prefix.

    One directory serves the whole list, so that a missing image is never replaced by a file of the same name from
    another dataset. The paths are matched across several directories only if no single one holds every image.
    """
    probes = paths[:: max(1, len(paths) // 50)]
    local_resolver = PathResolver(file.parent)
    if all(map(local_resolver.has_file, probes if "/" in paths[0] else paths)):
        return local_resolver
    get_parts = partial(_get_relative_parts, file=file, data_root=data_root)
    nearby = [file.parent, *file.parents[1:3], data_root]
    subdirectories, datasets = _list_subdirectories(file.parent), _list_subdirectories(data_root)
    descendants = [*subdirectories, *_list_subdirectories(*subdirectories), *datasets]
    if get_split_name(file.stem) == "train":
        descendants = [d for d in descendants if "test" not in map(get_split_name, get_parts(d))]
    common_prefix = os.path.commonprefix(list(paths)).rpartition("/")[0]  # noqa: RUF071
    prefix_lengths = [slash.end() for slash in re.finditer("/", common_prefix + "/")] if common_prefix else []
    resolvers = [PathResolver(base) for base in dict.fromkeys([*nearby, Path.cwd(), *descendants])]
    resolvers += [PathResolver(base, n) for n in prefix_lengths[:-1] for base in dict.fromkeys([*nearby, *datasets])]
    resolvers += [PathResolver(file.parent, prefix_length) for prefix_length in prefix_lengths[-1:]]

    counts = [sum(map(resolver.has_file, probes)) for resolver in resolvers]
    # A directory of masks repeats the file names of the images.
    mask_indices = {i for i, resolver in enumerate(resolvers) if any(map(has_mask_word, get_parts(resolver.base)))}
    if any(count for i, count in enumerate(counts) if i not in mask_indices):
        counts = [0 if i in mask_indices else count for i, count in enumerate(counts)]
    best = resolvers[counts.index(max(counts))]
    if max(counts) < len(probes) or not all(map(best.has_file, paths)):
        found_count = sum(map(best.has_file, paths)) if any(counts) else 0
        if scattered := _match_across_directories(paths, file, data_root, found_count):
            return scattered
    if not any(counts):
        raise InputError(
            f"None of the images in {file} was found, such as {paths[0]}. Put the list beside its images, "
            "or give their directory with --data-root."
        )
    # Prefer the resolver that strips the shortest prefix, unless it finds fewer than half as many files as the best.
    plausible = [resolver for resolver, count in zip(resolvers, counts, strict=True) if 2 * count >= max(counts)]
    candidates: dict[str, PathResolver] = {}
    for resolver in plausible:
        if resolver.prefix_length == plausible[0].prefix_length:
            probe = next(filter(plausible[0].has_file, probes))
            candidates.setdefault(os.path.realpath(resolver.find_files(probe)[0]), resolver)
    resolver = _select_resolver(list(candidates.values()), file, data_root)
    if resolver.prefix_length:
        log_info(f"{file.name}: reading {paths[0][: resolver.prefix_length]} as {resolver.base}{os.sep}")
    elif resolver.base != file.parent and (len(candidates) > 1 or resolver.base in descendants):
        log_info(f"{file.name}: reading its images from {resolver.base}{os.sep}")
    return resolver


def find_upload_resolver(names: Sequence[str], file: Path, data_root: Path) -> PathResolver:
    """Match the names of Label Studio's uploads to the stored files, or else to the originals without the prefix."""
    if resolver := _match_across_directories(names, file, data_root, 0, normalize_upload_name):
        return resolver
    raise InputError(
        f"The images in {file}, such as {names[0]}, were not found with or without Label Studio's 8-digit upload "
        "prefix. Put the list beside the directory of images, or give that directory with --data-root."
    )


def _match_across_directories(
    paths: Sequence[str], file: Path, data_root: Path, found_count: int, normalize_name: Callable[[str], str] = str
) -> PathResolver | None:
    """Match `paths` below the list's directory or `data_root`, if that finds more than `found_count` files."""
    error = None
    for root in dict.fromkeys([file.parent, data_root]):
        index = ImageIndex(root, get_split_name(file.stem) == "train", normalize_name)
        unique, ambiguous = match_paths(paths, index)
        matched_count = sum(path in unique or path in ambiguous for path in paths)
        if matched_count <= found_count or 2 * matched_count < len(paths):
            continue
        if not ambiguous:
            log_info(f"{file.name}: reading its images from {format_directories(unique.values())}.")
            return MappedPathResolver(root, unique)
        # Otherwise one directory holds nearly all the images, and the rest are reported as missing from it.
        if found_count < 0.9 * len(paths):
            path, files = next(iter(ambiguous.items()))
            error = error or InputError(
                f"{len(ambiguous):,} path(s) in {file} match several images below {root}. For example, {path} could "
                f"be {format_list(sorted(files), 3)}. Write the directories in the list's paths, or give the right "
                "directory with --data-root."
            )
    if error:
        raise error
    return None


def _get_relative_parts(path: Path, file: Path, data_root: Path) -> tuple[str, ...]:
    """Return the components of `path` below the list's directory or `data_root`, or () if it is in neither."""
    return next((path.relative_to(root).parts for root in (file.parent, data_root) if root in path.parents), ())


def _select_resolver(candidates: list[PathResolver], file: Path, data_root: Path) -> PathResolver:
    """Choose among `candidates` whose directories hold files of the same names.

    Prefer the list's directory or an ancestor, then `data_root`, then the directory that is named like the list.
    """
    if len(candidates) == 1 or candidates[0].base in (*file.parents[:3], data_root):
        return candidates[0]
    split, stem_words = get_split_name(file.stem), split_words(file.stem)

    def matches_list_name(part: str) -> bool:
        return get_split_name(part) == split if split else split_words(part) == stem_words

    matching = [c for c in candidates if any(map(matches_list_name, _get_relative_parts(c.base, file, data_root)))]
    if len(matching) != 1:
        raise InputError(
            f"The names in {file} match images in several directories: "
            f"{format_list(str(c.base) for c in matching or candidates)}. Select one with --data-root or in the list."
        )
    return matching[0]
