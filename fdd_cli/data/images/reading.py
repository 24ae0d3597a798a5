"""Choice of the decoder for a file, and translation of its exceptions into a cause that users can act on."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import Image, UnidentifiedImageError

from fdd_cli.data.images.decoded_image import MAX_PIXELS, Bands, DecodedImage, UnreadableImageError
from fdd_cli.data.images.dicom import decode_dicom, is_dicom
from fdd_cli.data.images.formats import get_unsupported_suffix
from fdd_cli.data.images.pillow import FORMATS, decode_with_pillow
from fdd_cli.data.images.tiff import TIFF_SIGNATURES, decode_tiff
from fdd_cli.utils.errors import InputError

_UNSUPPORTED_FEATURE = re.compile(r"unsupported|not supported|cannot handle|requires the", re.IGNORECASE)
_HEIC_BRANDS = (b"ftypheic", b"ftypheix", b"ftypmif1")


def decode_image_file(path: str, size: int, bands: Bands = ()) -> DecodedImage:
    """Decode the file at `path`, or raise an `InputError` that gives the path and the cause."""
    with report_unreadable(path):
        return decode_image_bytes(read_image_file(path), size, bands)


def read_image_file(path: str) -> bytes:
    if suffix := get_unsupported_suffix(path):
        raise UnreadableImageError(f"the {suffix} format is not supported: convert it to PNG, JPEG or TIFF")
    try:
        with open(path, "rb") as file:
            content = file.read()
    except FileNotFoundError as error:
        raise UnreadableImageError("the file is missing") from error
    except (OSError, ValueError) as error:
        raise UnreadableImageError(f"the file cannot be opened ({getattr(error, 'strerror', error)})") from error
    if not content:
        raise UnreadableImageError("the file is empty")
    return content


def decode_image_bytes(content: bytes, size: int, bands: Bands = ()) -> DecodedImage:
    """Decode a file by its content, whatever its name. A large JPEG is decoded at a reduced size of at least `size`."""
    with translate_decoder_errors():
        if is_dicom(content):
            return decode_dicom(content, bands)
        if content.startswith(TIFF_SIGNATURES):
            return decode_tiff(content, size, bands)
        if content[4:12] in _HEIC_BRANDS and b"avif" not in content[:64] and "HEIF" not in FORMATS:
            raise UnreadableImageError("HEIC needs the 'heic' extra: pip install pillow-heif")
        return decode_with_pillow(content, size, bands)


@contextmanager
def translate_decoder_errors() -> Iterator[None]:
    """Raise `UnreadableImageError` in place of the many exception types of the decoders."""
    try:
        yield
    except (UnreadableImageError, MemoryError):
        raise
    except Exception as error:
        raise UnreadableImageError(_describe_decoder_error(error)) from error


def _describe_decoder_error(error: Exception) -> str:
    if isinstance(error, ModuleNotFoundError):
        return f"its format needs the package {error.name}: pip install {error.name}"
    if isinstance(error, Image.DecompressionBombError):
        if (limit := 2 * (Image.MAX_IMAGE_PIXELS or MAX_PIXELS)) < MAX_PIXELS:
            return (
                f"it has more than the {limit:,} pixels that Pillow allows this program (raise "
                f"PIL.Image.MAX_IMAGE_PIXELS for up to {MAX_PIXELS:,} pixels, which is fdd's limit)"
            )
        return f"it has more than {MAX_PIXELS:,} pixels, which is the limit"
    if isinstance(error, UnidentifiedImageError):
        return "it is not an image of a known format"
    cause = " ".join(str(error).split())
    if isinstance(error, NotImplementedError | ImportError) or _UNSUPPORTED_FEATURE.search(cause):
        return f"it uses a variant of its format that is not supported ({cause})"
    return f"it is damaged ({cause})"


@contextmanager
def report_unreadable(name: str) -> Iterator[None]:
    """Convert an `UnreadableImageError` to an `InputError` that includes `name`."""
    try:
        yield
    except UnreadableImageError as error:
        raise InputError(f"{name} cannot be read: {error}.") from error
