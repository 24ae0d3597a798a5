"""A temporary cache of the large images that the scan decoded, so that a command decodes each of them once."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from typing import IO

import numpy as np

from fdd_cli.data.cache import get_cache_root
from fdd_cli.data.images.conversion import convert_to_8_bits, resize_image
from fdd_cli.data.images.decoded_image import OPAQUE_8_BIT, DecodedImage
from fdd_cli.data.images.pillow import MIN_DRAFT_SIZE

#: Decoding a smaller file again is about as fast as caching it.
_MIN_FILE_BYTES = 2**18
_MAX_FREE_DISK_FRACTION = 0.1


class ResizedImageCache:
    """Images resized to each of `sizes`, in an anonymous temporary file that is closed when the cache is collected."""

    def __init__(self, sizes: Sequence[int] = ()) -> None:
        self.sizes, self._lock = sizes, threading.Lock()
        self._offsets: dict[tuple[bytes, int], int] = {}
        self._file: IO[bytes] | None = None
        self._max_bytes = 0.0

    def __len__(self) -> int:
        return len(self._offsets)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return ResizedImageCache, ()

    def add_image(self, digest: bytes, decoded: DecodedImage, file_bytes: int) -> None:
        """Cache a large, opaque 8-bit image at each size for which decoding the file again would give the same pixels.

        This excludes sizes for which a JPEG may have been decoded at too small a scale.
        """
        if decoded.kind != OPAQUE_8_BIT or decoded.image is None or file_bytes < _MIN_FILE_BYTES:
            return
        for size in self.sizes:
            if min(decoded.image.size) > max(size, MIN_DRAFT_SIZE):
                self._write_image((digest, size), resize_image(convert_to_8_bits(decoded, None), size, 3))

    def _write_image(self, key: tuple[bytes, int], resized: np.ndarray) -> None:
        # A full disk must not make the scan report a valid image as corrupted.
        with self._lock, suppress(OSError):
            if self._file is None:
                self._file = tempfile.TemporaryFile(dir=get_cache_root(), buffering=0)  # noqa: SIM115
                weakref.finalize(self, self._file.close)
                self._max_bytes = _MAX_FREE_DISK_FRACTION * shutil.disk_usage(get_cache_root()).free
            offset = self._file.seek(0, 2)
            if offset < self._max_bytes and self._file.write(resized.data) == resized.nbytes:
                self._offsets[key] = offset

    def get_image(self, digest: bytes, size: int) -> np.ndarray | None:
        """Return the cached uint8 image of shape (size, size, 3), or None."""
        if self._file is None or (digest, size) not in self._offsets:
            return None
        with self._lock:
            self._file.seek(self._offsets[digest, size])
            return np.frombuffer(self._file.read(3 * size**2), np.uint8).reshape(size, size, 3)
