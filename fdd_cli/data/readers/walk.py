"""Recursive listing of the images and the metadata tables in a directory."""

import os
from collections.abc import Iterator

from fdd_cli.data.images.formats import is_ignored_file, is_image_file, is_image_name, is_system_file
from fdd_cli.data.readers.masks import PathParts
from fdd_cli.utils.progress import log_info

#: The label tables of Hugging Face's ImageFolder and of Roboflow's exports, each with the column that identifies it.
METADATA_TABLES = {"metadata.csv": b"file_name", "metadata.jsonl": b"file_name", "_classes.csv": b"filename"}


def walk_directory(directory: str, parts: PathParts = (), ancestors: tuple[str, ...] = ()) -> Iterator[PathParts]:
    """Yield the path components of each image and metadata table. Follow symbolic links, except to `ancestors`."""
    ancestors = (*ancestors, os.path.join(os.path.realpath(directory), ""))
    with os.scandir(directory) as scan:
        entries = list(scan)
    for entry in entries:
        # Unlike DirEntry.is_dir, os.path.isdir returns False for a symbolic link loop instead of raising.
        is_directory = os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir()
        if is_ignored_file(entry.name):
            if is_directory and not is_system_file(entry.name) and _contains_image_names(entry.path):
                log_info(f"Skipping the hidden directory {entry.path}. To use it, rename it or list its images.")
        elif is_directory:
            real_path = os.path.join(os.path.realpath(entry.path), "")
            if not any(ancestor.startswith(real_path) for ancestor in ancestors):
                yield from walk_directory(entry.path, (*parts, entry.name), ancestors)
        elif is_image_file(entry.path) or entry.name in METADATA_TABLES:
            yield (*parts, entry.name)


def _contains_image_names(directory: str) -> bool:
    return os.access(directory, os.R_OK) and any(map(is_image_name, os.listdir(directory)))
