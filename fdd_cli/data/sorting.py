"""Copying or linking of images into one directory for each class. No file is moved or overwritten."""

import filecmp
import io
import os
import re
import shutil
import unicodedata
from collections.abc import Iterator, Mapping, Sequence
from itertools import count
from pathlib import Path

from PIL import Image

from fdd_cli.data.cache import compute_digest
from fdd_cli.data.dataset import Sample
from fdd_cli.data.destinations import SORTED_MARKER, require_outside_domains, require_outside_labelled_tree
from fdd_cli.data.images.formats import is_ignored_file
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.files import encode_utf8
from fdd_cli.utils.progress import log_info, track_progress

#: Characters that some file systems reject or treat as separators, and Windows' reserved device names.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]|[. ]$|^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$))', re.IGNORECASE)
_MAX_NAME_BYTES = 200


def _truncate_name(name: str) -> str:
    return encode_utf8(name)[:_MAX_NAME_BYTES].decode(errors="ignore")


def _fold_name(name: str) -> str:
    """Return a key that is equal for names that a case-insensitive or normalizing file system cannot distinguish."""
    return unicodedata.normalize("NFD", name).casefold()


def get_directory_names(classes: Sequence[str]) -> dict[str, str]:
    """Return a safe, non-hidden, unique directory name for each class. Names that need no change take precedence."""
    sanitized = {name: _UNSAFE.sub("_", _truncate_name(name)) for name in classes}
    sanitized = {name: f"_{safe}" if is_ignored_file(safe) else safe for name, safe in sanitized.items()}
    directory_names, used_keys = {}, set()
    for name in sorted(classes, key=lambda name: sanitized[name] != name):
        candidates = (f"{sanitized[name]} ({n})" if n > 1 else sanitized[name] for n in count(1))
        directory_names[name] = next(candidate for candidate in candidates if _fold_name(candidate) not in used_keys)
        used_keys.add(_fold_name(directory_names[name]))
    return directory_names


class ImageSorter:
    """Writes images to `root/<class>/`, as copies or, with `link`, as symbolic links."""

    def __init__(
        self, root: str | Path, classes: Sequence[str], domain_roles: Mapping[Path, Mapping[str, str]], link: bool
    ) -> None:
        """Raise if `root` is not writable or is part of a dataset. Construct the sorter before any expensive work.

        `domain_roles` holds the protected datasets by data root, as a mapping from reference to description.
        """
        self.root, self.link = Path(root).expanduser(), link
        self.directories = {name: self.root / directory for name, directory in get_directory_names(classes).items()}
        directories = [self.root, *self.directories.values()]
        for data_root, roles in domain_roles.items():
            require_outside_domains(directories, roles, data_root)
        for directory in (self.root, *filter(os.path.islink, self.directories.values())):
            require_outside_labelled_tree(directory, [path.name for path in self.directories.values()])
        for directory in directories:
            ancestor = next(filter(os.path.lexists, (directory.absolute(), *directory.absolute().parents)))
            if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
                raise InputError(f"{ancestor} cannot be written as a directory. Give another --sort-into.")

    def sort(self, samples: Sequence[Sample], labels: Sequence[str]) -> None:
        """Write each sample to its label's directory. This is idempotent: an identical file is not written again."""
        self.root.mkdir(parents=True, exist_ok=True)
        (self.root / SORTED_MARKER).touch()
        written: set[Path] = set()
        entry_by_path = {sample.path: (sample, label) for sample, label in zip(samples, labels, strict=True)}
        with track_progress("Sorting", len(entry_by_path)) as advance:
            for sample, label in entry_by_path.values():
                self.directories[label].mkdir(parents=True, exist_ok=True)
                paths = (self.directories[label] / name for name in _iter_file_names(sample))
                written.add(next(path for path in paths if path not in written and self._write_image(sample, path)))
                advance(1)
        files = (file for directory in self.directories.values() if directory.is_dir() for file in directory.iterdir())
        if others := sum(file not in written and not is_ignored_file(file.name) for file in files):
            log_info(f"{self.root} also holds {others:,} earlier file(s) in class directories. They are unchanged.")

    def _write_image(self, sample: Sample, destination: Path) -> bool:
        """Create `destination` unless anything exists there, even a broken link. Return whether it holds the image."""
        try:
            if self.link and sample.pixels is None:
                destination.symlink_to(sample.path)
            else:
                _copy_image(sample, destination)
        except FileExistsError:
            if sample.pixels is not None:
                return destination.is_file() and destination.read_bytes() == _encode_png(sample).getvalue()
            return destination.is_file() and filecmp.cmp(sample.path, destination, shallow=False)
        return True


def _iter_file_names(sample: Sample) -> Iterator[str]:
    """Yield the sample's file name, then names with a hash of its path, so that equal names rarely collide twice."""
    name = Path(sample.path if sample.pixels is None else f"{sample.path}.png")
    yield name.name
    for attempt in count():
        path_hash = compute_digest(encode_utf8(f"{sample.path}{attempt}")).hex()[:8]
        yield f"{_truncate_name(name.stem)}-{path_hash}{name.suffix}"


def _encode_png(sample: Sample) -> io.BytesIO:
    assert sample.pixels is not None
    Image.fromarray(sample.pixels).save(content := io.BytesIO(), "PNG")
    content.seek(0)
    return content


def _copy_image(sample: Sample, destination: Path) -> None:
    with open(sample.path, "rb") if sample.pixels is None else _encode_png(sample) as original:
        copy = destination.open("xb")
        try:
            with copy:
                shutil.copyfileobj(original, copy)
        except BaseException:
            destination.unlink()
            raise
