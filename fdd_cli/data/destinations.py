"""Check that sorting predictions into a directory cannot add images to a domain."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from fdd_cli.data.catalog import registry
from fdd_cli.data.classes import NameMatcher
from fdd_cli.data.images.formats import is_ignored_file, is_image_file
from fdd_cli.data.readers.lists import read_list_file
from fdd_cli.data.readers.multi_directory import list_entries
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.progress import Listener, use_listener
from fdd_cli.utils.text import format_list

#: Marks a directory whose class directories hold predictions rather than labels.
SORTED_MARKER = ".fdd-sorted"


def require_outside_domains(directories: Sequence[Path], roles: Mapping[str, str], data_root: Path) -> None:
    """Raise if one of `directories` is part of a domain, directly or through symbolic links on either side.

    `roles` maps each domain's reference to its description in the error. A domain that is not here is skipped.
    """
    for reference, role in roles.items():
        trees, leaves = _identify_domain_directories(reference, data_root)
        for directory in directories:
            real = Path(os.path.realpath(directory))
            if _identify_directories([real]) & leaves or _identify_directories([real, *real.parents]) & trees:
                raise InputError(f"{directory} would add images to {reference}, which is {role}. Change --sort-into.")


def require_outside_labelled_tree(root: Path, classes: Sequence[str]) -> None:
    """Raise if `root` is, or is in, a tree of images in directories of `classes` that fdd did not sort.

    This covers a source that was moved or copied, and labelled data that the run has never seen.
    """
    names, real = NameMatcher(classes), Path(os.path.realpath(root))
    trees = [real, real.parent, *(parent.parent for parent in real.parents if names.find(parent.name))]
    for tree in trees:
        if (tree / SORTED_MARKER).is_file():
            continue
        labelled = [entry.name for entry in list_entries(tree) if names.find(entry.name) and _has_images(entry.path)]
        if len(labelled) > 1:
            raise InputError(
                f"{tree} holds images in class directories ({format_list(labelled, 4)}), and predictions must not be "
                f"mixed with labels. Give --sort-into a directory outside it. If those images are earlier predictions, "
                f"create the empty file {tree / SORTED_MARKER}."
            )


def _has_images(directory: str) -> bool:
    files = (
        os.path.join(parent, name)
        for parent, _, names in os.walk(directory)
        for name in names
        if not is_ignored_file(name)
    )
    return any(map(is_image_file, files))


def _identify_directories(paths: Iterable[str | Path]) -> set[tuple[int, int]]:
    """Return the device and inode of each existing path. Unlike names, these survive case folding and bind mounts."""
    identities = set()
    for path in paths:
        with suppress(OSError):
            status = os.stat(path)
            identities.add((status.st_dev, status.st_ino))
    return identities


def _identify_domain_directories(reference: str, data_root: Path) -> tuple[set[tuple[int, int]], set[tuple[int, int]]]:
    """Return the directories that belong to a domain with all their descendants, and those that belong alone."""
    named = (registry.find_directory(data_set, name, data_root) for data_set, name in registry.find_entries(reference))
    path = Path(reference) if os.path.isabs(reference) else next(filter(None, named), None)
    if path and path.is_dir():
        return _identify_tree(path), set()
    if path and path.is_file():
        with suppress(InputError), use_listener(Listener()):
            parents = {Path(sample.path).parent for sample in read_list_file(path, data_root).samples}
            # A list may lie among its images, in a directory that holds unrelated work too.
            shared = parents & set(path.parents)
            return _identify_directories(parents - shared), _identify_directories(shared)
    return set(), set()


def _identify_tree(root: Path) -> set[tuple[int, int]]:
    """Identify `root` and the directories that reading it enters, through symbolic links too."""
    ancestors = _identify_directories(Path(os.path.realpath(root)).parents)
    identities: set[tuple[int, int]] = set()
    for directory, subdirectories, _ in os.walk(root, followlinks=True):
        new = _identify_directories([directory]) - identities - ancestors
        identities |= new
        subdirectories[:] = [name for name in subdirectories if new and not is_ignored_file(name)]
    return identities
