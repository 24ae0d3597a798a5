"""Resolution of a dataset reference (a directory, a list file or a catalog name) to a `Dataset`."""

import os
from collections.abc import Collection
from pathlib import Path

from fdd_cli.data.catalog import registry
from fdd_cli.data.catalog.digits import read_demo, read_digits
from fdd_cli.data.catalog.download import MAX_AUTO_DOWNLOAD_MEGABYTES, download_dataset, format_install_hint
from fdd_cli.data.dataset import Dataset
from fdd_cli.data.readers.lists import read_list_file
from fdd_cli.data.readers.trees import read_directory_tree
from fdd_cli.utils.errors import InputError, make_unknown_name_error


def _to_absolute_path(reference: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(reference)))


def is_digit_dataset(reference: str) -> bool:
    if reference in registry.DEMO_DOMAINS:
        return True
    return any(entry.is_digits for entry, _ in registry.find_entries(reference)) and not _is_user_path(reference)


def _is_user_path(reference: str) -> bool:
    """Return whether `reference` is an existing path other than the raw files of a digit dataset, such as `mnist`."""
    path = _to_absolute_path(reference)
    found = (
        registry.find_directory(entry, name, path.parent)
        for entry, name in registry.find_entries(reference)
        if entry.is_digits
    )
    return path.exists() and not any(found)


def is_dataset_available(reference: str, data_root: str | None) -> bool:
    """Return whether a stored `reference` resolves on this machine without a download."""
    root = registry.get_data_root(data_root)
    is_downloaded = any(registry.find_directory(entry, name, root) for entry, name in registry.find_entries(reference))
    return reference in registry.DEMO_DOMAINS or is_downloaded or _to_absolute_path(reference).exists()


def open_dataset(
    reference: str, data_root: str | None, catalog_root: str | None = None, known_classes: Collection[str] = ()
) -> Dataset:
    """List the samples of `reference`. A path takes precedence over a catalog name. A missing dataset is downloaded.

    `catalog_root` replaces `data_root` for catalog names only: the paths in a list file are never resolved against it.
    """
    root = registry.get_data_root(catalog_root or data_root)
    if reference in registry.DEMO_DOMAINS:
        return read_demo(reference)
    if not reference.strip():
        raise InputError("A domain is empty. Give a directory, a list file or a dataset name.")
    path = _to_absolute_path(reference)
    matches = registry.find_entries(reference)
    if not matches and not path.exists():
        path = root / reference
    if _is_user_path(reference) or (not matches and path.exists()):
        return (
            read_directory_tree(path, known_classes)
            if path.is_dir()
            else read_list_file(path, registry.get_data_root(data_root))
        )
    if not matches:
        hint = make_unknown_name_error("domain", reference, [*registry.get_domain_names(), *registry.DEMO_DOMAINS])
        looks_like_path = os.path.isabs(reference) or reference.startswith((".", "~")) or bool(Path(reference).suffix)
        raise InputError(
            f"{_to_absolute_path(reference)} does not exist. Check the path."
            if looks_like_path
            else f"{hint} No such file or directory exists either. `fdd data list` shows the names."
        )
    if len(matches) > 1:
        choices = " or ".join(entry.get_domain_name(domain) for entry, domain in matches)
        raise InputError(f"Several datasets have a domain named '{reference}'. Write {choices}.")
    entry, name = matches[0]
    if not registry.find_directory(entry, name, root):
        if entry.megabytes > MAX_AUTO_DOWNLOAD_MEGABYTES:
            raise InputError(
                f"{entry.name} is not in {root}, and at about {entry.megabytes:,} MB it is fetched only on "
                f"request. Run `fdd data fetch {entry.name}`, or {format_install_hint(entry, root)}."
            )
        download_dataset(entry, root)
    directory = registry.find_directory(entry, name, root)
    assert directory
    domain = read_digits(name, directory) if entry.is_digits else read_directory_tree(directory)
    domain.reference = entry.get_domain_name(name)
    return domain
