"""The on-disk cache: append-only tables of fixed-size rows, keyed by content and shared between runs.

Rows are written and synced before their keys, and only the keys define which rows exist. A killed writer therefore
leaves a valid table, and a reader's memory map stays valid while other processes append. Each key is stored with its
row's CRC-32, so a corrupted row is recomputed.
"""

import hashlib
import math
import os
import re
import shutil
import struct
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs

from fdd_cli.utils.errors import FddError
from fdd_cli.utils.locks import hold_lock
from fdd_cli.utils.progress import track_progress

KEY_BYTES = 16
#: The cache directory also holds the default backbone's weights, in a file with this suffix.
WEIGHTS_SUFFIX = ".safetensors"
#: Increment this when decoding or feature extraction changes, to invalidate the cached rows.
_CACHE_VERSION = 3
#: A row's key and checksum.
_ENTRY = struct.Struct(f"<{KEY_BYTES}sI")


def get_cache_root() -> Path:
    return Path(os.environ.get("FDD_CACHE_DIR") or platformdirs.user_cache_dir("fdd")).expanduser() / "tables"


def compute_digest(*parts: bytes) -> bytes:
    """Return the SHA-256 of the concatenated `parts`, truncated to `KEY_BYTES`."""
    hasher = hashlib.sha256()
    for part in parts:
        hasher.update(part)
    return hasher.digest()[:KEY_BYTES]


@dataclass(frozen=True)
class ArrayView:
    """A lazy selection of N rows from one array, or from several arrays that are concatenated along axis 1."""

    arrays: Sequence[np.ndarray]
    #: For each table, the indices of the selected rows. Shape (N,).
    indices: Sequence[np.ndarray]

    @classmethod
    def from_array(cls, array: np.ndarray) -> "ArrayView":
        return cls([array], [np.arange(len(array))])

    def __len__(self) -> int:
        return len(self.indices[0])

    @property
    def holds_pixels(self) -> bool:
        return self.arrays[0].dtype == np.uint8

    @property
    def nbytes(self) -> int:
        return len(self) * sum(table[:1].nbytes for table in self.arrays)

    def subset(self, selection: np.ndarray | slice) -> "ArrayView":
        """Return a view of the rows at `selection`, without reading them."""
        return ArrayView(self.arrays, [index[selection] for index in self.indices])

    def read(self, selection: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Copy the rows at `selection` into memory."""
        parts = [table[index[selection]] for table, index in zip(self.arrays, self.indices, strict=True)]
        return parts[0] if len(parts) == 1 else np.concatenate(parts, 1)


class CacheTable:
    """A persistent mapping from keys to arrays of one `shape` and `dtype`. Use it inside `open()`."""

    def __init__(self, name: str, shape: tuple[int, ...], dtype: type) -> None:
        self.shape, self.dtype = shape, dtype
        self.stem = get_cache_root() / re.sub(r"[^\w-]", "_", f"{name}-v{_CACHE_VERSION}")
        self._row_size = math.prod(shape) * np.dtype(dtype).itemsize
        self._indices: dict[bytes, int] = {}

    @contextmanager
    def open(self, required_keys: Sequence[bytes] | None = None) -> Iterator[None]:
        """Open and lock the table for appending. If it has all `required_keys`, open it read-only without the lock."""
        with ExitStack() as stack:
            if required_keys is not None:
                with suppress(FileNotFoundError):
                    self._read_index(stack)
                if self._indices and all(key in self for key in required_keys):
                    yield
                    return
        with lock_table(self.stem), ExitStack() as stack:
            self._key_file, self._row_file = (stack.enter_context(f.open("ab")) for f in get_table_files(self.stem))
            self._read_index(stack)
            for file, size in ((self._key_file, _ENTRY.size), (self._row_file, self._row_size)):
                if file.seek(0, os.SEEK_END) != self._length * size:
                    file.truncate(self._length * size)
            yield

    def _read_index(self, stack: ExitStack) -> None:
        self._indices = {}
        keys_file, rows_file = get_table_files(self.stem)
        self._index = keys_file.read_bytes()
        self._reader = stack.enter_context(rows_file.open("rb", buffering=0))
        self._length = min(len(self._index) // _ENTRY.size, os.fstat(self._reader.fileno()).st_size // self._row_size)
        # The last row of a key takes precedence, because a corrupted row is replaced by appending.
        self._indices = {self._index[i * _ENTRY.size : i * _ENTRY.size + KEY_BYTES]: i for i in range(self._length)}
        self._is_unverified = bytearray(b"\1") * self._length

    def __contains__(self, key: bytes) -> bool:
        """Return whether `key` has a valid row. The checksum is verified on first access; a mismatch is a miss."""
        index = self._indices.get(key)
        if index is not None and self._is_unverified[index]:
            self._is_unverified[index] = False
            self._reader.seek(index * self._row_size)
            if not self._index.startswith(_pack_entry(key, self._reader.read(self._row_size)), index * _ENTRY.size):
                del self._indices[key]
        return key in self._indices

    def count_missing_bytes(self, distinct_keys: Iterable[bytes]) -> int:
        return sum(key not in self for key in distinct_keys) * self._row_size

    def append(self, keys: Sequence[bytes], rows: np.ndarray) -> None:
        rows = np.ascontiguousarray(rows, self.dtype).reshape(len(keys), *self.shape)
        self._row_file.write(rows.data)
        self._row_file.flush()
        os.fsync(self._row_file.fileno())
        self._key_file.write(b"".join(_pack_entry(key, row.data) for key, row in zip(keys, rows, strict=True)))
        self._key_file.flush()
        self._indices.update((key, self._length + i) for i, key in enumerate(keys))
        self._is_unverified += bytes(len(keys))
        self._length += len(keys)

    def lookup(self, keys: Sequence[bytes]) -> tuple[np.ndarray, np.ndarray]:
        """Return the memory-mapped table, of shape (row count, *shape), and the row index of each of `keys`."""
        shape = (self._length, *self.shape)
        table = np.memmap(self._reader, self.dtype, "r", shape=shape) if self._length else np.empty(shape, self.dtype)
        return np.asarray(table), np.array([self._indices[key] for key in keys], dtype=np.int64)


def _pack_entry(key: bytes, row: bytes | memoryview) -> bytes:
    return _ENTRY.pack(key, zlib.crc32(row, zlib.crc32(key)))


def list_tables() -> list[Path]:
    """Return the path of each cached table, without a suffix."""
    return sorted(file.with_suffix("") for file in get_cache_root().glob("*.rows"))


def get_table_files(stem: Path) -> tuple[Path, Path]:
    return stem.with_suffix(".keys"), stem.with_suffix(".rows")


def lock_table(stem: Path) -> AbstractContextManager[None]:
    return hold_lock(stem.with_suffix(".lock"), "Waiting for another run that is filling the cache.")


def list_cache_files() -> dict[Path, list[Path]]:
    """Return the files of each table and of each cached backbone, by their path without a suffix."""
    tables = {stem: [file for file in get_table_files(stem) if file.exists()] for stem in list_tables()}
    return tables | {file.with_suffix(""): [file] for file in sorted(get_cache_root().glob(f"*{WEIGHTS_SUFFIX}"))}


def _require_disk_space(byte_count: int) -> None:
    """Raise if the cache's disk has fewer than `byte_count` bytes free, so that the command fails before computing."""
    if byte_count and byte_count > (free := shutil.disk_usage(root := get_cache_root()).free):
        raise FddError(
            f"These images need {byte_count / 1e9:,.2f} GB more in the cache, and {root} has {free / 1e9:,.2f} "
            "GB free. Free some space, run `fdd cache clear`, or move the caches with FDD_CACHE_DIR."
        )


def get_or_compute(
    tables: Sequence[CacheTable],
    keys: Sequence[bytes],
    compute: Callable[[list[int], list[int]], Sequence[np.ndarray]],
    description: str,
    chunk_size: int,
) -> ArrayView:
    """Return the rows of `tables` for `keys`, computing and appending the missing ones in chunks of `chunk_size`.

    `compute(key_indices, table_indices)` returns one array for each table index, with one row for each key index.
    """
    with ExitStack() as stack:
        # All processes acquire the locks in the same order, which prevents deadlock.
        for table in sorted(tables, key=lambda table: table.stem):
            stack.enter_context(table.open(keys))
        missing = list({key: i for i, key in enumerate(keys) if any(key not in table for table in tables)}.values())
        _require_disk_space(sum(table.count_missing_bytes(keys[i] for i in missing) for table in tables))
        advance = stack.enter_context(track_progress(description, len(missing)))
        for start in range(0, len(missing), chunk_size):
            key_indices = missing[start : start + chunk_size]
            chunk_keys = [keys[index] for index in key_indices]
            table_indices = [i for i, table in enumerate(tables) if any(key not in table for key in chunk_keys)]
            for i, rows in zip(table_indices, compute(key_indices, table_indices), strict=True):
                tables[i].append(chunk_keys, rows)
            advance(len(key_indices))
        return ArrayView(*zip(*(table.lookup(keys) for table in tables), strict=True))
