"""Detection of image files: by extension, and by content if the extension is missing or ambiguous."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence

from fdd_cli.data.images.dicom import is_dicom
from fdd_cli.data.images.metadata import JPEG_SIGNATURE, PNG_SIGNATURE
from fdd_cli.data.images.tiff import TIFF_SIGNATURES

SUPPORTED_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".bmp", ".gif", ".avif"),
    *(".heic", ".heif", ".hif", ".ppm", ".pgm", ".pbm", ".pnm"),
    *(".tif", ".tiff", ".btf", ".tf8", ".lsm", ".stk", ".dcm", ".dicom", ".ima"),
)
#: Image formats without a decoder. Their files are listed, so that they are reported and not silently left out.
UNSUPPORTED_SUFFIXES = (
    # Camera raw.
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".gpr", ".iiq", ".kdc", ".mef", ".mos", ".mrw"),
    *(".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"),
    # Microscopy and whole slides.
    *(".czi", ".nd2", ".lif", ".oib", ".oif", ".oir", ".vsi", ".zvi", ".ims", ".dv", ".dm3", ".dm4", ".mrc"),
    *(".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".qptiff", ".isyntax"),
    # Medical volumes.
    *(".nii", ".nii.gz", ".nrrd", ".nhdr", ".mha", ".mhd", ".mgz", ".mnc", ".dcm.gz"),
    # Remote sensing, astronomy and arrays.
    *(".img", ".ecw", ".sid", ".ntf", ".nitf", ".bil", ".bip", ".bsq", ".fits", ".fts", ".npy"),
    # Other raster and vector formats.
    *(".jp2", ".j2k", ".j2c", ".jpf", ".jpx", ".jph", ".jxl", ".jxr", ".wdp", ".jls", ".exr", ".hdr", ".pfm", ".pam"),
    *(".tga", ".pcx", ".dds", ".dib", ".qoi", ".sgi", ".ras", ".dpx", ".psd", ".psb", ".xcf", ".svg", ".eps"),
)
IMAGE_SUFFIXES = (*SUPPORTED_SUFFIXES, *UNSUPPORTED_SUFFIXES)
#: Scanners name DICOM files `IM0001`, `image.001` or by a UID, whose last component is no extension.
_EXTENSION = re.compile(r"\.[a-z][a-z0-9_-]{0,11}$", re.IGNORECASE)
_OTHER_SIGNATURES = re.compile(rb"GIF8[79]a|RIFF....WEBP|....ftyp(avif|heic)", re.DOTALL)
_NPY_SHAPE = re.compile(rb"'shape': \(([\d, ]*)\)")
_SYSTEM_DIRECTORIES = {
    *("__MACOSX", ".AppleDouble", "@eaDir", "#recycle", "$RECYCLE.BIN"),
    *("__pycache__", ".ipynb_checkpoints", ".thumbnails"),
}
_HEADER_BYTES, _MIN_ARRAY_SIDE = 256, 8


def is_system_file(name: str) -> bool:
    """Return whether `name` is a file or directory that an operating system or a tool creates, such as `__MACOSX`."""
    return name.startswith("._") or name in _SYSTEM_DIRECTORIES


def is_ignored_file(name: str) -> bool:
    """Return whether `name` is a system or hidden file. Names such as `.22` or `.NET` come from users, and are kept."""
    is_hidden = name.startswith(".") and not (name[1:2].isdigit() or (name[1:].isalpha() and name.isupper()))
    return is_hidden or is_system_file(name)


def is_image_name(name: str) -> bool:
    return name.lower().endswith(IMAGE_SUFFIXES)


def is_image_file(path: str) -> bool:
    """Like `is_image_name`, but also reads the header of a file without an extension, and of a NumPy array."""
    name = os.path.basename(path).lower()
    if name.endswith(".npy"):
        # Labels and embeddings are stored as .npy too.
        shape = _NPY_SHAPE.search(read_header(path))
        return not shape or sum(int(size) >= _MIN_ARRAY_SIDE for size in re.findall(rb"\d+", shape[1])) >= 2
    if is_image_name(name):
        return True
    if _EXTENSION.search(name) or name == "dicomdir":
        return False
    header = read_header(path)
    has_signature = header.startswith((JPEG_SIGNATURE, PNG_SIGNATURE, *TIFF_SIGNATURES))
    return has_signature or is_dicom(header) or bool(_OTHER_SIGNATURES.match(header))


def read_header(path: str) -> bytes:
    # Opening a named pipe would block.
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return b""
    with open(path, "rb") as file:
        return file.read(_HEADER_BYTES)


def get_unsupported_suffix(path: str) -> str | None:
    name = path.lower()
    if not name.endswith(UNSUPPORTED_SUFFIXES):
        return None
    return next(suffix for suffix in UNSUPPORTED_SUFFIXES if name.endswith(suffix))


def find_sidecars(paths: Sequence[str]) -> set[str]:
    """Return the files of unsupported formats that have a supported file of the same name, as in RAW+JPEG pairs."""
    stems = {path: path[: -len(suffix)] for path in paths if (suffix := get_unsupported_suffix(path))}
    if not stems:
        return set()
    supported = {name for path in paths if path not in stems for name in (path, os.path.splitext(path)[0])}
    return {path for path, stem in stems.items() if stem in supported}


def drop_sidecars(paths: Sequence[str]) -> list[str]:
    sidecars = find_sidecars(paths)
    return [path for path in paths if path not in sidecars]


def count_by_suffix(paths: Iterable[str]) -> str:
    """Return text such as "12 .cr2, 1 .nii.gz" for files of unsupported formats."""
    counts = Counter(filter(None, map(get_unsupported_suffix, paths)))
    return ", ".join(f"{count:,} {suffix}" for suffix, count in counts.most_common())
