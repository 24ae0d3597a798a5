"""Download of public datasets. A dataset appears under the data root only after it is complete and validated."""

import json
import shutil
import socket
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from fdd_cli.data.catalog import registry
from fdd_cli.data.catalog.digits import load_torchvision_split
from fdd_cli.data.catalog.registry import CatalogEntry
from fdd_cli.data.readers.trees import read_directory_tree
from fdd_cli.utils.errors import FddError, InputError, make_missing_extra_error, translate_resource_errors
from fdd_cli.utils.locks import hold_lock
from fdd_cli.utils.progress import log_info, track_progress

#: Larger datasets are downloaded only by an explicit `fdd data fetch`.
MAX_AUTO_DOWNLOAD_MEGABYTES = 1000
TIMEOUT_SECONDS = 30


def format_install_hint(entry: CatalogEntry, root: Path) -> str:
    layout = "the files that torchvision reads" if entry.is_digits else "<domain>/<class>/<image>"
    return f"put {layout} in {root / entry.directory_name}, or point --data-root or FDD_DATA_ROOT at its parent"


def is_present(entry: CatalogEntry, root: Path) -> bool:
    return all(registry.find_directory(entry, domain, root) for domain in entry.domains)


def download_dataset(entry: CatalogEntry, root: Path) -> Path:
    """Download `entry` into `root` unless it is already there, and return its directory."""
    destination = root / entry.directory_name
    try:
        wait_message = f"Waiting for another process that is fetching {entry.name}."
        with translate_resource_errors(), hold_lock(root / f".{entry.name}.lock", wait_message):
            if not is_present(entry, root):
                _download_atomically(entry, destination)
    except Exception as error:
        if type(error) is FddError:  # A full disk has a specific error message.
            raise
        # Each download library has its own exception types, and the remedy is the same for all.
        raise InputError(
            f"Could not fetch {entry.name}: {str(error).strip()[:400]}\n"
            f"Download it yourself from {entry.download_url} and {format_install_hint(entry, root)}."
        ) from error
    return destination


def _download_atomically(entry: CatalogEntry, output: Path) -> None:
    if output.is_dir() and any(output.iterdir()):
        raise InputError(f"{output} is incomplete, and is never overwritten. Move it away to download it again.")
    log_info(f"Fetching {entry.name} (about {entry.megabytes:,} MB; {entry.credit}) into {output}")
    # Completed files stay in the staging directory after a failure, so that a retry skips them.
    staging = output.with_name(f".{entry.name}.download")
    extracted = staging / "unpacked"
    if entry.is_digits:
        with default_socket_timeout():
            for train in (True, False):
                load_torchvision_split(entry.name, extracted, train, download=True)
    else:
        shutil.rmtree(extracted, ignore_errors=True)
        (_download_archive if "://" in entry.origin else _download_from_hub)(entry, staging, extracted)
        extracted = _validate_download(entry, extracted)
    if output.is_dir():
        output.rmdir()
    extracted.rename(output)
    shutil.rmtree(staging)


@contextmanager
def default_socket_timeout() -> Iterator[None]:
    """Set the default socket timeout. torchvision and torch.hub set none, and would hang on an unresponsive server."""
    previous_timeout = socket.getdefaulttimeout()
    socket.setdefaulttimeout(TIMEOUT_SECONDS)
    try:
        yield
    finally:
        socket.setdefaulttimeout(previous_timeout)


def _download_archive(entry: CatalogEntry, staging: Path, extracted: Path) -> None:
    import requests

    staging.mkdir(exist_ok=True)
    # There is no checksum to validate the archive with, so it is not kept for a retry.
    with TemporaryFile(dir=staging) as archive:
        with requests.get(entry.origin, stream=True, timeout=TIMEOUT_SECONDS) as response:
            response.raise_for_status()
            size = int(response.headers.get("Content-Length", entry.megabytes * 10**6))
            with track_progress(f"Bytes of {entry.name}", size) as advance:
                for chunk in response.iter_content(2**14):
                    advance(archive.write(chunk))
        archive.seek(0)
        if not tarfile.is_tarfile(archive):
            raise InputError("the server sent something other than the archive, such as a sign-in page.")
        with tarfile.open(fileobj=archive) as tar:
            tar.extractall(extracted, filter="data")


def _download_from_hub(entry: CatalogEntry, staging: Path, extracted: Path) -> None:
    from huggingface_hub import HfApi

    try:
        import pyarrow.parquet as parquet
    except ImportError:
        raise make_missing_extra_error(f"Fetching {entry.name}", "hub-data") from None

    hub = HfApi()
    names = sorted(n for n in hub.list_repo_files(entry.origin, repo_type="dataset") if n.endswith(".parquet"))
    with track_progress(f"Fetching {entry.name}", sum(entry.domains.values())) as advance:
        for shard_index, name in enumerate(names):
            file = hub.hf_hub_download(entry.origin, name, repo_type="dataset", local_dir=staging / "parquet")
            with parquet.ParquetFile(file) as table:
                features = json.loads(table.schema_arrow.metadata[b"huggingface"])["info"]["features"]
                batches = table.iter_batches(256, columns=["image", "domain", "label"])
                for row_index, row in enumerate(row for batch in batches for row in batch.to_pylist()):
                    directory = extracted / _sanitize_name(row["domain"], features["domain"])
                    directory /= _sanitize_name(row["label"], features["label"])
                    directory.mkdir(parents=True, exist_ok=True)
                    suffix = "png" if row["image"]["bytes"].startswith(b"\x89PNG") else "jpg"
                    (directory / f"{shard_index:03}_{row_index:06}.{suffix}").write_bytes(row["image"]["bytes"])
                    advance(1)


def _sanitize_name(value: int | str, feature: dict[str, Any]) -> str:
    """Return a column's `value` as one safe path component. A ClassLabel value is an index into `feature["names"]`."""
    name = feature["names"][value] if "names" in feature else str(value)
    return "".join(character if character.isalnum() or character in " -" else "_" for character in name)


def _validate_download(entry: CatalogEntry, extracted: Path) -> Path:
    """Check each domain's image and class counts against the catalog, and return the directory of the domains."""
    first_domain = next(iter(entry.domains))
    candidates = [extracted, *sorted(extracted.glob("*/"))]
    root = next((path for path in candidates if registry.find_directory(entry, first_domain, path)), extracted)
    for domain, expected_count in entry.domains.items():
        path = registry.find_directory(entry, domain, root)
        samples = read_directory_tree(path).samples if path else []
        class_count = len({sample.label for sample in samples})
        if (len(samples), class_count) != (expected_count, entry.class_count):
            raise InputError(
                f"the download has {len(samples):,} images in {class_count} classes for {domain}, "
                f"not {expected_count:,} in {entry.class_count}."
            )
    return root
