"""Read text files, and write files atomically so that a killed process or a full disk leaves no partial file."""

import csv
import errno
import io
import json
import os
import sys
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from fdd_cli.utils.errors import InputError

PARTIAL_SUFFIX = ".partial"
FORMULA_PREFIXES = ("=", "+", "-", "@", "\t", "\r")


def read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in a spreadsheet).") from error


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}. Correct that line.") from error


@contextmanager
def _translate_file_in_use_error(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # Windows reports a sharing violation as PermissionError, and a mounted Windows share as EBUSY.
        if not isinstance(error, PermissionError) and error.errno != errno.EBUSY:
            raise
        raise InputError(
            f"{path} cannot be replaced ({error.strerror}): it is open in another program, such as Excel, or it is "
            "read-only. Close it and run the command again, or choose another path."
        ) from error


def require_not_in_use(path: Path) -> None:
    """Raise if `path` exists and cannot be replaced, as on Windows while another program has it open."""
    if path.is_file():
        with _translate_file_in_use_error(path):
            # Neither call changes the file. On POSIX, a read-only file can still be replaced.
            if sys.platform == "win32" or os.access(path, os.W_OK):
                path.open("r+b").close()
            path.replace(path)


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path in the directory of `path`. On success, fsync it and rename it to `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        with _translate_file_in_use_error(path):
            temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes(path: Path, content: bytes) -> None:
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def encode_utf8(text: str) -> bytes:
    """Encode `text` as UTF-8, restoring the undecodable bytes of file names from their surrogate escapes."""
    return text.encode("utf-8", "surrogateescape")


def write_text(path: Path, text: str) -> None:
    write_bytes(path, encode_utf8(text))


def to_json(value: Any, indent: int | None = 2) -> str:
    return json.dumps(value, indent=indent, allow_nan=False, default=str)


def to_csv(header: Sequence[str], rows: Iterable[Sequence[object]], for_spreadsheet: bool = False) -> str:
    """Format `rows` as CSV. Prefix an apostrophe to each string that a spreadsheet would evaluate as a formula."""
    text = io.StringIO()
    # Excel detects UTF-8 only from a byte order mark, which scripts do not expect.
    text.write("\ufeff" if for_spreadsheet else "")
    writer = csv.writer(text, lineterminator="\n")
    for row in chain([header], rows):
        writer.writerow(f"'{c}" if isinstance(c, str) and c.startswith(FORMULA_PREFIXES) else c for c in row)
    return text.getvalue()


def write_csv(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    write_text(path, to_csv(header, rows))


def unescape_cell(cell: str) -> str:
    """Remove the apostrophe that `to_csv` prefixes to a formula."""
    return cell[1:] if cell.startswith("'") and cell[1:].startswith(FORMULA_PREFIXES) else cell
