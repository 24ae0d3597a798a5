"""Overwrite protection for output files: a file is replaced only if fdd wrote it and it is unmodified.

Its SHA-256 hash is stored in a hidden sidecar file, so the output needs no marker and both move with their directory.
"""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from fdd_cli.utils.errors import InputError
from fdd_cli.utils.files import encode_utf8, require_not_in_use, write_bytes, write_text


@dataclass(frozen=True)
class OutputFile:
    """An output path that is protected against overwriting, unless `overwrite` is set."""

    path: Path
    overwrite: bool

    @classmethod
    def from_path(cls, path: str | Path, overwrite: bool = False) -> "OutputFile":
        """Return the output file at `path`, or raise InputError if `write` would. Call this before slow computation."""
        output = cls(Path(path).expanduser(), overwrite)
        output._require_replaceable()
        return output

    def write(self, content: str | bytes) -> Path:
        # Check again, because the user may have modified the file since `from_path`.
        self._require_replaceable()
        data = encode_utf8(content) if isinstance(content, str) else content
        # Keep the previous hash, because a failed write leaves the previous content in place.
        hashes = filter(None, [hashlib.sha256(data).hexdigest(), self._get_verified_hash()])
        write_text(self._sidecar, "\n".join(hashes) + "\n")
        write_bytes(self.path, data)
        return self.path

    def remove(self) -> None:
        self._require_replaceable()
        self.path.unlink(missing_ok=True)
        self._sidecar.unlink(missing_ok=True)

    @property
    def _sidecar(self) -> Path:
        return self.path.with_name(f".{self.path.name}.fdd")

    def _get_verified_hash(self) -> str | None:
        """Return the file's hash if the sidecar file lists it, and otherwise None."""
        if not (self.path.is_file() and self._sidecar.is_file()):
            return None
        with self.path.open("rb") as file:
            file_hash = hashlib.file_digest(file, "sha256").hexdigest()
        return file_hash if file_hash.encode() in self._sidecar.read_bytes().split() else None

    def _require_replaceable(self) -> None:
        path = self.path
        directory = next((parent for parent in path.absolute().parents if parent.exists()), path)
        if (path.exists() and not path.is_file()) or not directory.is_dir() or not os.access(directory, os.W_OK):
            raise InputError(f"{path} cannot be written as a file. Choose another path.")
        require_not_in_use(path)
        if path.exists() and path.stat().st_size and not self.overwrite and not self._get_verified_hash():
            has_sidecar = self._sidecar.is_file()
            cause = "it has changed since fdd wrote it" if has_sidecar else "fdd has no record of writing it"
            raise InputError(f"{path} exists, and {cause}. Choose another path, or replace it with --overwrite.")
