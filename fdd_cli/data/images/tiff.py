"""TIFF files, decoded by tifffile and interpreted as their tags declare."""

import io
import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from PIL import Image

from fdd_cli.data.images.decoded_image import (
    Bands,
    DecodedImage,
    UnreadableImageError,
    build_image,
    check_pixel_count,
    convert_palette_to_8_bits,
    get_opaque_value,
    is_mostly_opaque,
    scale_to_8_bits,
    select_channels,
)
from fdd_cli.data.images.orientation import ORIENTATION_TAG, orient_array, parse_orientation
from fdd_cli.data.images.pillow import convert_pillow_image, decode_with_pillow

TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
#: tifffile's codes for channel, sample and wavelength.
_CHANNEL_AXES = "CSE"
_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB, _PALETTE, _SEPARATED, _YCBCR, _CIELAB = 0, 1, 2, 3, 5, 6, 8
_UNSPECIFIED_SAMPLE, _ASSOCIATED_ALPHA = 0, 1
_OLD_JPEG, _JPEG, _THUNDERSCAN = 6, 7, 32809
#: ModelPixelScale, ModelTiepoint, ModelTransformation and GeoKeyDirectory.
_GEOTIFF_TAGS = (33550, 33922, 34264, 34735)

_log_messages: ContextVar[list[str] | None] = ContextVar("tifffile_log_messages", default=None)


def _collect_log_record(record: logging.LogRecord) -> bool:
    messages = _log_messages.get()
    if messages is not None:
        messages.append(record.getMessage())
    return messages is None


@contextmanager
def _capture_tifffile_log() -> Iterator[list[str]]:
    """Collect this thread's messages. tifffile pads incomplete data, and reports that only in its log."""
    messages: list[str] = []
    logging.getLogger("tifffile").addFilter(_collect_log_record)
    token = _log_messages.set(messages)
    try:
        yield messages
    finally:
        _log_messages.reset(token)


def decode_tiff(content: bytes, size: int, bands: Bands) -> DecodedImage:
    import tifffile

    # These flags stop tifffile from opening other files that the metadata names.
    single_file: dict[str, Any] = {"_multifile": False, "is_mmstack": False, "is_ndtiff": False}
    with _capture_tifffile_log() as messages, tifffile.TiffFile(io.BytesIO(content), **single_file) as tiff:
        series, mask_series = _find_main_series(tiff, messages)
        page = series.keyframe
        channel_count = _check_axes(series)
        if _needs_pillow(page, channel_count):
            return decode_with_pillow(content, size, bands)
        if channel_count > 6:
            # Too many for a color model with alpha, so this can fail before the slow decoding.
            select_channels(channel_count, bands, is_rgb=False)
        values = _read_series(series, len(content), messages)
        mask = None if mask_series is None else _read_series(mask_series, len(content), messages)[..., 0]
        orientation = parse_orientation(page.tags.valueof(ORIENTATION_TAG))
        missing = _find_missing_values(page, values, mask)
        if missing is not None:
            missing = orient_array(missing, orientation)
        return _interpret_samples(page, orient_array(values, orientation), missing, bands)


def _list_series(tiff: Any, messages: list[str]) -> list[Any]:
    """Return the series that the metadata declares, or the plain pages if the metadata does not describe them."""
    page_count = len(tiff.pages)
    if not page_count:
        raise ValueError("the TIFF has no readable page")
    is_page_list_truncated = any("invalid page offset" in message for message in messages)
    try:
        declared = list(tiff.series(squeeze=True))
        # A plane that was extracted from a stack often keeps the description of the stack.
        is_complete = all(page is not None for series in declared for page in series)
    except Exception:  # Each vendor's metadata has its own parser, and none of them may reject the pixels.
        declared, is_complete = [], False
    is_declared = is_complete and any(series.kind not in ("generic", "uniform") for series in declared)
    # Otherwise an invalid offset after a complete first page is only bad metadata.
    has_lost_values = any("invalid value offset" in message for message in messages)
    expects_pages = page_count > 1 or has_lost_values or tiff.is_imagej or tiff.is_ome or tiff.is_shaped
    if not is_declared and is_page_list_truncated and expects_pages:
        raise ValueError("the TIFF is truncated: pages are missing")
    if page_count > 1 and any(re.search("TiffTag 270 .*invalid value offset", message) for message in messages):
        raise ValueError("the TIFF is truncated: the description of its pages is missing")
    # Stale metadata can also describe fewer pages than the file has.
    described_count = sum(len(level) for series in declared for level in series.levels)
    full_size_count = 1 if page_count == 1 else sum(not page.keyframe.subfiletype & 0b101 for page in tiff.pages)
    if is_declared and described_count >= full_size_count:
        return declared
    return list(tiff.series(kind="generic", squeeze=True))


def _find_main_series(tiff: Any, messages: list[str]) -> tuple[Any, Any]:
    """Return the full-resolution series, and the series of its transparency mask or None."""
    all_series = _list_series(tiff, messages)
    images = [series for series in all_series if not series.keyframe.is_mask]
    if not images:
        raise ValueError("the TIFF has no page with pixels")
    main = max(images, key=lambda series: (not series.keyframe.is_reduced, math.prod(_get_size(series))))
    others = [series for series in images if series is not main and not _is_preview(series, main)]
    if others:
        shapes = ", ".join(f"{series.axes} {'×'.join(map(str, series.shape))}" for series in [main, *others[:3]])
        raise UnreadableImageError(
            f"it holds {len(others) + 1} separate images (axes {shapes}): save each as a separate file"
        )
    masks = (series for series in all_series if series.keyframe.is_mask and series.shape == _get_size(main))
    return main, next(masks, None)


def _get_size(series: Any) -> tuple[int, int]:
    sizes = dict(zip(series.axes, series.shape, strict=True))
    return sizes.get("Y", 1), sizes.get("X", 1)


def _is_preview(series: Any, main: Any) -> bool:
    """Return whether `series` is flagged as reduced, or is at most half as large as `main` with its aspect ratio."""
    (height, width), (main_height, main_width) = _get_size(series), _get_size(main)
    is_scaled_copy = 2 * width <= main_width + 1 and math.isclose(width / height, main_width / main_height, rel_tol=0.1)
    return series.keyframe.is_reduced or is_scaled_copy


def _check_axes(series: Any) -> int:
    """Reject stacks and oversized images, and return the channel count."""
    axes = list(zip(series.axes, series.shape, strict=True))
    if stacked := [f"{axis}={size}" for axis, size in axes if axis not in "YX" + _CHANNEL_AXES and size > 1]:
        remedy = "save each plane as a separate file"
        if {"I", "Q"} & set(series.axes):
            remedy += ", or declare the pages as channels (axes CYX) in an OME or ImageJ TIFF"
        raise UnreadableImageError(f"it is a stack with axes {series.axes} ({', '.join(stacked)}): {remedy}")
    pixel_count = math.prod(_get_size(series))
    # All channels are decoded, so those beyond RGBA count towards the limit.
    check_pixel_count(max(pixel_count, series.size // 4))
    return series.size // pixel_count


def _needs_pillow(page: Any, channel_count: int) -> bool:
    """Return whether the page uses a color space or an obsolete compression that only Pillow converts."""
    is_converted = page.photometric == _YCBCR and page.compression == _JPEG and page.planarconfig == 1
    if page.photometric in (_YCBCR, _CIELAB) and page.samplesperpixel > 1 and not is_converted:
        if page.bitspersample == 8 and channel_count == 3:
            return True
    elif page.photometric in (_MIN_IS_WHITE, _MIN_IS_BLACK, _RGB, _PALETTE, _SEPARATED, _YCBCR, _CIELAB):
        return page.compression in (_OLD_JPEG, _THUNDERSCAN) and channel_count == page.samplesperpixel
    name = getattr(page.photometric, "name", page.photometric)
    raise UnreadableImageError(
        f"its photometric interpretation, {name} with {channel_count} channel(s) of {page.bitspersample} bits, "
        "is not supported: save it as grayscale or RGB"
    )


def _read_series(series: Any, file_size: int, messages: list[str]) -> np.ndarray:
    """Decode a series. Shape (H, W, C)."""
    import tifffile

    compression = series.keyframe.compression
    if compression not in tifffile.TIFF.DECOMPRESSORS:
        name = getattr(compression, "name", compression)
        raise UnreadableImageError(f"its compression, {name}, is not supported by the installed imagecodecs")
    if compression != 1:
        for page in series:
            if any(offset + size > file_size for offset, size in zip(page.dataoffsets, page.databytecounts)):  # noqa: B905
                raise ValueError("the TIFF is truncated: pixel data is missing")
    values = series.asarray(maxworkers=1).reshape(series.shape)
    expected_count = math.prod(series.keyframe.chunked)
    is_padded = any(re.search("truncated (strip|tile)", message) for message in messages)
    if is_padded or (len(series.keyframe.dataoffsets) < expected_count and not series.keyframe.is_contiguous):
        raise ValueError("a strip or tile of the TIFF is incomplete")
    values = np.moveaxis(values, [series.axes.index("Y"), series.axes.index("X")], [0, 1])
    return values.reshape(*values.shape[:2], -1)


def _find_missing_values(page: Any, values: np.ndarray, mask: np.ndarray | None) -> np.ndarray | None:
    """Return where `values` equals the GDAL_NODATA tag or `mask` is 0. Shape (H, W, C) or (H, W, 1)."""
    missing = None if mask is None else np.atleast_3d(mask == 0)
    try:
        # `page.nodata` is 0 both without the tag and for a value such as "65535.0" in an integer image.
        nodata = float(str(page.tags.valueof("GDAL_NODATA")).replace(",", "."))
    except ValueError:
        return missing
    with np.errstate(over="ignore"):
        is_nodata = values == nodata
    return is_nodata if missing is None else is_nodata | missing


def _interpret_samples(page: Any, values: np.ndarray, missing: np.ndarray | None, bands: Bands) -> DecodedImage:
    # Where channels are stored as pages, the photometric interpretation only says how to display each of them.
    is_one_page = values.shape[2] == page.samplesperpixel
    is_palette = is_one_page and page.photometric == _PALETTE and page.colormap is not None
    is_rgb = is_one_page and page.photometric in (_RGB, _YCBCR) and values.shape[2] >= 3
    is_inverted = page.photometric == _MIN_IS_WHITE and ("PhotometricInterpretation" in page.tags or page.dtype == bool)
    if is_palette:
        colors = convert_palette_to_8_bits(page.colormap).T[values[..., 0].astype(np.intp)]
        has_alpha = any(sample != _UNSPECIFIED_SAMPLE for sample in page.extrasamples[:1])
        return build_image(colors, bands, is_rgb=True, alpha=values[..., 1] if has_alpha else None)
    if isinstance(page.bitspersample, int) and page.bitspersample < 8:
        values = scale_to_8_bits(values, page.bitspersample)
    if is_one_page and page.photometric == _SEPARATED:
        return _convert_cmyk(page, values, bands)
    alpha_index = _find_alpha_index(page, values, 3 if is_rgb else 1, bands) if is_one_page else None
    if alpha_index is None:
        return build_image(values, bands, is_rgb=is_rgb, is_inverted=is_inverted, missing=missing)

    alpha, values = values[..., alpha_index], np.delete(values, alpha_index, 2)
    if missing is not None and missing.shape[2] > 1:
        missing = np.delete(missing, alpha_index, 2)
    if is_rgb and not bands and _is_16_bit_artwork(page, values, alpha):
        values, alpha = (values >> 8).astype(np.uint8), (alpha >> 8).astype(np.uint8)
    if _ASSOCIATED_ALPHA in page.extrasamples and values.dtype == np.uint8:
        values = (values * np.uint16(255) // np.atleast_3d(alpha).clip(min=1)).clip(max=255).astype(np.uint8)
    return build_image(values, bands, is_rgb=is_rgb, is_inverted=is_inverted, alpha=alpha, missing=missing)


def _convert_cmyk(page: Any, values: np.ndarray, bands: Bands) -> DecodedImage:
    ink_count = values.shape[2] - len(page.extrasamples)
    if ink_count != 4 or values.dtype.name not in ("uint8", "uint16"):
        raise UnreadableImageError(f"it has {ink_count} inks of type {values.dtype.name}: save it as RGB")
    values = (values >> 8 * (values.itemsize - 1)).astype(np.uint8)
    image = Image.frombytes("CMYK", values.shape[1::-1], values[..., :4].tobytes()).convert("RGB")
    if any(sample != _UNSPECIFIED_SAMPLE for sample in page.extrasamples[:1]):
        image.putalpha(Image.fromarray(values[..., 4]))
    return convert_pillow_image(image, bands)


def _is_georeferenced(page: Any) -> bool:
    return any(tag in page.tags for tag in _GEOTIFF_TAGS)


def _is_16_bit_artwork(page: Any, colors: np.ndarray, alpha: np.ndarray) -> bool:
    """Return whether an image needs a background. Sensor data needs a range instead, and uses alpha as a mask."""
    if colors.dtype != np.uint16 or _is_georeferenced(page) or get_opaque_value(alpha) != 65535:
        return False
    return alpha.min() >> 8 < 255 and not 0 < colors.max() < 2**14


def _find_alpha_index(page: Any, values: np.ndarray, color_count: int, bands: Bands) -> int | None:
    """Return the index of the channel that holds transparency.

    GDAL and tifffile tag any fourth band as alpha by default, near-infrared included, so the values must agree.
    """
    is_untagged_rgba = color_count == 3 and values.shape[2] == 4
    samples = page.extrasamples or ([None] if is_untagged_rgba else [])
    tagged = (color_count + index for index, sample in enumerate(samples) if sample != _UNSPECIFIED_SAMPLE)
    index = next(tagged, None)
    if index is None or index >= values.shape[2]:
        return None
    if index + 1 < max(bands, default=0) <= values.shape[2]:
        # Removing the channel would renumber the selected ones after it.
        return None
    alpha = values[..., index]
    if is_mostly_opaque(alpha):
        return index
    if index + 1 in bands or _is_georeferenced(page):
        return None
    is_gradient = alpha.min() == 0 and alpha.max() == get_opaque_value(alpha)
    is_single_color = (values[..., :color_count] == values[0, 0, :color_count]).all()
    return index if is_gradient or is_single_color or _ASSOCIATED_ALPHA in samples else None
