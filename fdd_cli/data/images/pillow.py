"""The formats that Pillow decodes."""

import io
from contextlib import suppress

import numpy as np
from PIL import Image, UnidentifiedImageError

from fdd_cli.data.images.decoded_image import (
    INVERTED,
    OPAQUE_8_BIT,
    Bands,
    DecodedImage,
    UnreadableImageError,
    build_image,
    check_pixel_count,
    is_mostly_opaque,
    wrap_8_bit_image,
)
from fdd_cli.data.images.metadata import JPEG_SIGNATURE, PNG_SIGNATURE, strip_metadata
from fdd_cli.data.images.orientation import orient_array, orient_image, read_orientation

#: A JPEG is decoded at an eighth of its size if each side then has this many pixels, and at least `size`.
MIN_DRAFT_SIZE = 128
# Files are identified by content, so restrict the decoders: others, such as EPS, run external programs.
FORMATS = ["JPEG", "PNG", "WEBP", "BMP", "TIFF", "GIF", "AVIF", "PPM"]
#: The other formats with several frames, MPO and HEIF, declare a primary image.
_ANIMATION_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")
_PHOTOMETRIC_TAG = 262


def register_heic_decoder() -> None:
    """Register pillow-heif's decoder, if it is installed."""
    with suppress(ImportError):
        import pillow_heif

        pillow_heif.register_heif_opener()
        FORMATS.append("HEIF")


def decode_with_pillow(content: bytes, size: int, bands: Bands) -> DecodedImage:
    """Decode a file and apply its orientation. A large JPEG is decoded at a reduced size of at least `size`."""
    try:
        image, raw_mode, is_inverted = _load_image(content, size)
    except (OSError, ValueError, SyntaxError, IndexError):
        stripped, exif = strip_metadata(content)
        if stripped == content:
            raise
        content = stripped
        image, raw_mode, is_inverted = _load_image(content, size)
        image.info["exif"] = exif
    orientation = read_orientation(image)
    if image.format == "PNG" and ";16" in raw_mode and image.mode in ("RGB", "RGBA"):
        # Pillow keeps only the high byte of 16-bit color.
        is_transparent = wrap_8_bit_image(image).kind != OPAQUE_8_BIT
        if bands or not is_transparent:
            import imagecodecs

            values = orient_array(imagecodecs.png_decode(content), orientation)
            if raw_mode.startswith("LA"):
                values = values[..., [0, 0, 0, 1]]
            return build_rgba_image(values if is_transparent else values[..., :3], bands)
    return convert_pillow_image(orient_image(image, orientation), bands, raw_mode, is_inverted)


def _load_image(content: bytes, size: int) -> tuple[Image.Image, str, bool]:
    with _open_image(content) as image:
        check_pixel_count(image.width * image.height)
        if image.format in _ANIMATION_FORMATS and (frame_count := getattr(image, "n_frames", 1)) > 1:
            raise UnreadableImageError(f"it is an animation with axes TYX (T={frame_count}): save each frame as a file")
        raw_mode, is_inverted = get_storage_format(image)
        # At 1/8 scale, the scan's decoding of a photograph can be reused for feature extraction.
        min_size = size if min(image.size) >= 8 * max(size, MIN_DRAFT_SIZE) else 2 * size
        image.draft(None, (min_size, min_size))
        image.load()
    return image, raw_mode, is_inverted


def _open_image(content: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(content), formats=FORMATS)
    except UnidentifiedImageError:
        from PIL import JpegImagePlugin, PngImagePlugin

        # Image.open discards the plugin's exception, which gives the cause.
        if content.startswith(JPEG_SIGNATURE):
            JpegImagePlugin.JpegImageFile(io.BytesIO(content))
        if content.startswith(PNG_SIGNATURE):
            PngImagePlugin.PngImageFile(io.BytesIO(content))
        raise


def get_storage_format(image: Image.Image) -> tuple[str, bool]:
    """Return the raw mode of an image that is not yet loaded, and whether its high values are dark."""
    raw_mode = "I;32S" if image.mode == "I" and not image.format else ""
    if image.format in ("PNG", "TIFF") and (tiles := getattr(image, "tile", None)):
        arguments = tiles[0].args
        raw_mode = str(arguments[0] if isinstance(arguments, tuple) else arguments)
    return raw_mode, getattr(image, "tag_v2", {}).get(_PHOTOMETRIC_TAG) == 0


def convert_pillow_image(
    image: Image.Image, bands: Bands, raw_mode: str = "", is_inverted: bool = False
) -> DecodedImage:
    """Convert a loaded PIL image. `raw_mode` and `is_inverted` come from `get_storage_format`.

    Pillow itself inverts only images of up to 8 bits.
    """
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        if image.mode == "F":
            kind = "float32"
        elif "32" in raw_mode:
            kind, values = "int32", values if "S" in raw_mode else values.view(np.uint32)
        else:
            kind = "int16" if "S" in raw_mode else "uint16"
        return DecodedImage(kind + INVERTED if is_inverted else kind, image, values)
    if bands and image.mode not in ("1", "L", "LA", "La"):
        return build_rgba_image(np.asarray(image.convert("RGBA" if image.has_transparency_data else "RGB")), bands)
    return wrap_8_bit_image(image)


def build_rgba_image(values: np.ndarray, bands: Bands) -> DecodedImage:
    """Decode `values` of shape (H, W, 3) or (H, W, 4). `bands` can select a fourth channel that is not a mask."""
    if values.shape[2] == 3 or (4 in bands and not is_mostly_opaque(values[..., 3])):
        return build_image(values, bands, is_rgb=True)
    return build_image(values[..., :3], bands, is_rgb=True, alpha=values[..., 3])
