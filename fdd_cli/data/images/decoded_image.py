"""A decoded image, and its construction from an array of channels."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from PIL import Image

MAX_PIXELS = 250_000_000
MAX_CHANNELS = 3

OPAQUE_8_BIT, TRANSPARENT = "ordinary", "transparent"
#: Suffix of the kind of a high-bit-depth image whose high values are dark.
INVERTED = " inverted"
_HIGH_BIT_DEPTH_KINDS = ("uint16", "int16", "int32", "float32")
KINDS = (OPAQUE_8_BIT, TRANSPARENT, *_HIGH_BIT_DEPTH_KINDS, *(kind + INVERTED for kind in _HIGH_BIT_DEPTH_KINDS))
_KIND_BY_DTYPE = {"uint16": "uint16", "int8": "int16", "int16": "int16", "uint32": "int32", "int32": "int32"}

#: The 1-based channel numbers of `--channels`. Empty if the option is not set.
Bands = tuple[int, ...]


class UnreadableImageError(Exception):
    """The message is a clause that gives the cause, such as "the file is empty"."""


class NotAnImageError(UnreadableImageError):
    """A valid file that holds no image, such as a DICOM report."""


class ChannelUse(IntEnum):
    ALL = 0
    #: `--channels` was applied.
    SELECTED = 1
    #: The file declares RGB and has a fourth data channel, which was not read.
    RGB_ONLY = 2


class DecodedImage(NamedTuple):
    kind: str
    #: None for a high-bit-depth image that Pillow did not decode.
    image: Image.Image | None
    #: The values of a high-bit-depth image. Shape (H, W), (H, W, 2) or (H, W, 3).
    values: np.ndarray | None = None
    #: True where `values` holds no data. Same shape as `values`.
    missing: np.ndarray | None = None
    channel_use: ChannelUse = ChannelUse.ALL


def check_pixel_count(pixel_count: int) -> None:
    if pixel_count > MAX_PIXELS:
        raise UnreadableImageError(f"it has more than {MAX_PIXELS:,} pixels, which is the limit")


def format_bands(bands: Bands) -> str:
    return ",".join(map(str, bands))


def select_channels(channel_count: int, bands: Bands, is_rgb: bool) -> tuple[list[int], ChannelUse]:
    """Return the 0-based indices of the channels to read. `channel_count` excludes transparency."""
    if bands and channel_count > 1:
        if max(bands) <= channel_count:
            return [band - 1 for band in bands], ChannelUse.SELECTED
        # RGB photographs can share a run with multispectral files.
        if not (is_rgb and channel_count == len(bands)):
            raise UnreadableImageError(
                f"it has {channel_count} channels, and --channels {format_bands(bands)} selects channel {max(bands)}"
            )
    if channel_count <= MAX_CHANNELS:
        return list(range(channel_count)), ChannelUse.ALL
    if is_rgb and channel_count == 4:
        return [0, 1, 2], ChannelUse.RGB_ONLY
    raise UnreadableImageError(
        f"it has {channel_count} channels and a model takes up to {MAX_CHANNELS}: select them with --channels, "
        "as in `fdd train --channels 4,3,2`"
    )


def get_opaque_value(alpha: np.ndarray) -> float:
    """Return the value that means opaque. GDAL also uses 255 in 16-bit and float alpha channels."""
    maximum = float(alpha.max())
    if alpha.dtype.kind == "f":
        return maximum if maximum in (255, 65535) else 1
    return 255 if maximum == 255 else np.iinfo(alpha.dtype).max


def is_mostly_opaque(alpha: np.ndarray) -> bool:
    """Return whether at least half of the visible pixels are opaque, which holds for a mask and not for a data band."""
    return bool(0 < np.count_nonzero(alpha) <= 2 * np.count_nonzero(alpha == get_opaque_value(alpha)))


def pad_to_rgb(values: np.ndarray) -> np.ndarray:
    """Append a zero channel to an array of shape (H, W, 2). Return other shapes unchanged."""
    return np.dstack([values, np.zeros_like(values[..., 0])]) if values.shape[2:] == (2,) else values


def wrap_8_bit_image(image: Image.Image) -> DecodedImage:
    is_transparent = image.has_transparency_data and np.asarray(image.convert("RGBA").getchannel("A")).min() < 255
    return DecodedImage(TRANSPARENT if is_transparent else OPAQUE_8_BIT, image)


def build_image(
    values: np.ndarray,
    bands: Bands,
    *,
    is_rgb: bool = False,
    is_inverted: bool = False,
    alpha: np.ndarray | None = None,
    missing: np.ndarray | None = None,
) -> DecodedImage:
    """Select channels from `values`, of shape (H, W) or (H, W, C).

    `alpha` has shape (H, W), and `missing` that shape or the shape of `values`. An 8-bit image ignores `missing`, since
    it has no range to estimate. In other images, a pixel with zero `alpha` is missing.
    """
    values = np.atleast_3d(values)
    if values.dtype.kind not in "uif":
        raise UnreadableImageError(f"its values have type {values.dtype.name}, which is not supported")
    indices, channel_use = select_channels(values.shape[2], bands, is_rgb)
    selection = np.s_[..., indices[0] if len(indices) == 1 else indices]
    if values.dtype == np.uint8:
        selected = pad_to_rgb(255 - values[selection] if is_inverted else values[selection])
        image = Image.fromarray(selected if alpha is None else np.dstack([selected, alpha]))
        return wrap_8_bit_image(image)._replace(channel_use=channel_use)
    if alpha is not None:
        missing = alpha == 0 if missing is None else np.atleast_3d(missing) | np.atleast_3d(alpha == 0)
    if missing is not None:
        missing = np.broadcast_to(np.atleast_3d(missing), values.shape)[selection]
    kind, selected = _KIND_BY_DTYPE.get(values.dtype.name, "float32"), values[selection]
    if kind == "float32":
        # A float64 no-data value such as -1.8e308 becomes infinite, which is also ignored.
        with np.errstate(over="ignore"):
            selected = selected.astype(np.float32, copy=False)
    return DecodedImage(kind + INVERTED if is_inverted else kind, None, selected, missing, channel_use)


def scale_to_8_bits(values: np.ndarray, bit_depth: int) -> np.ndarray:
    """Map unsigned `values` of a `bit_depth` below 8 to the range 0 to 255."""
    return (values.astype(np.uint16) * 255 // (2**bit_depth - 1)).astype(np.uint8)


def convert_palette_to_8_bits(colors: np.ndarray) -> np.ndarray:
    """Return 16-bit palette entries as uint8. Some writers store 8-bit values in them unscaled."""
    return (colors >> 8 if colors.max() > 255 else colors).astype(np.uint8)
