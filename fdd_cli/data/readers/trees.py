"""Reader for directory trees of images: labeled by subdirectory, labeled by a metadata table, or unlabeled."""

import os
from collections.abc import Collection
from itertools import islice
from pathlib import Path

from fdd_cli.data.dataset import MAX_IMAGES, Dataset, Sample, check_image_count
from fdd_cli.data.readers.columns import AmbiguousColumnsError
from fdd_cli.data.readers.layouts import infer_file_labels
from fdd_cli.data.readers.lists import build_labelled_dataset, build_samples, drop_system_files
from fdd_cli.data.readers.masks import PathParts, exclude_masks
from fdd_cli.data.readers.path_resolver import PathResolver
from fdd_cli.data.readers.tables import read_table
from fdd_cli.data.readers.walk import METADATA_TABLES, walk_directory
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.progress import log_info


def read_directory_tree(root: Path, known_classes: Collection[str] = ()) -> Dataset:
    """List and label the images below `root`. A directory in `known_classes` is never a placeholder or masks."""
    found = sorted(islice(walk_directory(str(root)), MAX_IMAGES + 1))
    check_image_count(len(found), root)
    images = exclude_masks(root, [parts for parts in found if parts[-1] not in METADATA_TABLES], known_classes)
    if not images:
        raise InputError(
            f"{root} holds no images. Give a directory of JPEG, PNG, WebP, BMP, TIFF, DICOM, GIF, AVIF or HEIC files, "
            "with one subdirectory per class if it is labelled."
        )
    prefix = os.path.join(root, "")
    tables = [root.joinpath(*parts) for parts in found if parts[-1] in METADATA_TABLES]

    def label_by_directory(files: list[PathParts]) -> list[Sample]:
        return [
            Sample(prefix + os.sep.join(parts), label)
            for parts, label in infer_file_labels(files, root.name, known_classes)
        ]

    listed, prefixes, number_names = _read_metadata_tables(tables, infer=False)
    if not listed:
        samples = label_by_directory(images)
        if any(sample.label for sample in samples):
            return Dataset(str(root), samples)
        listed, prefixes, number_names = _read_metadata_tables(tables, infer=True)
        if not listed:
            return Dataset(str(root), samples)
    # A table overrides the directory names below it, and the images there that it omits are unlabeled.
    domain = build_labelled_dataset(str(root), list(listed.values()), number_names)
    unlisted = {path: parts for parts in images if (path := prefix + os.sep.join(parts)) not in listed}
    domain.samples += [Sample(path, None) for path in unlisted if path.startswith(prefixes)]
    domain.samples += label_by_directory([parts for path, parts in unlisted.items() if not path.startswith(prefixes)])
    return domain


def _read_metadata_tables(files: list[Path], infer: bool) -> tuple[dict[str, Sample], tuple[str, ...], dict[str, str]]:
    """Return the tables' samples by path, the labeled tables' directories, and the name of each label index."""
    listed: dict[str, Sample] = {}
    prefixes: list[str] = []
    number_names: dict[str, str] = {}
    for file in files:
        with file.open("rb") as stream:
            if METADATA_TABLES[file.name] not in stream.read(2**16):
                continue
        table = read_table(file)
        try:
            rows = drop_system_files(table.parse_rows(infer))
        except AmbiguousColumnsError as error:
            if not infer:
                raise
            log_info(f"{error} Until then its images are unlabelled.")
            continue
        labels = [row.label for row in rows if row.label]
        # A column without repeated values holds captions or IDs, not classes.
        if not labels or (infer and len(set(labels)) == len(labels)):
            continue
        for sample in build_samples(rows, PathResolver(file.parent), file):
            if (previous := listed.setdefault(sample.path, sample)).label != sample.label:
                raise InputError(
                    f"{file} labels {sample.path} as '{sample.label}', and another table as '{previous.label}'. "
                    "Correct or remove one of them."
                )
        prefixes.append(os.path.join(file.parent, ""))
        number_names |= table.get_class_names_by_index()
    return listed, tuple(prefixes), number_names
