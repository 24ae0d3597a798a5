"""Process-wide configuration. It applies only to fdd's own processes, never to a program that imports fdd."""

import ctypes
import gc
import platform
import sys
import warnings

from PIL import Image

from fdd_cli.runtime.cpus import limit_thread_pools


def configure_process() -> None:
    """Configure the garbage collector, allocator, thread pools and Pillow.

    The CLI and sweep workers call this first.
    """
    # Importing torch and listing images allocate millions of long-lived objects, which need no frequent collection.
    gc.set_threshold(100_000, 50, 100)
    _configure_malloc()
    limit_thread_pools()
    # Pillow's default rejects 200-megapixel photos. It warns at this size and raises at twice it, which is fdd's limit.
    Image.MAX_IMAGE_PIXELS = 125_000_000
    warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
    # These warnings are about malformed metadata, name no file, and would repeat for every image.
    warnings.filterwarnings("ignore", category=UserWarning, module=r"pydicom\.|PIL\.")


def _configure_malloc() -> None:
    """Stop glibc from returning large allocations to the kernel. The page faults take half of CPU inference time."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 2**28)
        libc.mallopt(trim_threshold, 2**30)


def prepare_exit() -> None:
    """Skip the slow final garbage collection, unless triton is loaded and would report its objects as leaked."""
    if "triton" not in sys.modules:
        gc.freeze()
