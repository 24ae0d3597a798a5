"""Conversion of a decoded image to the square 8-bit array that a model takes. Needs only NumPy and Pillow.

A high-bit-depth image needs a value range, and a transparent image a background. `IntensityRange` holds both. It is
fitted to a whole dataset rather than to each image, which preserves the relative brightness of images.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from fdd_cli.data.images.decoded_image import (
    INVERTED,
    MAX_CHANNELS,
    OPAQUE_8_BIT,
    TRANSPARENT,
    DecodedImage,
    pad_to_rgb,
)
from fdd_cli.data.images.reading import decode_image_file

#: Length of the result of `compute_intensity_statistics`: four values for the whole image, then four for each channel.
STATISTIC_COUNT = 4 * (1 + MAX_CHANNELS)
#: Channels share a range, and so keep their balance, unless one would span less than this fraction of it.
_MIN_CHANNEL_SPAN = 1 / 12
_INTEGER_RANGES = [*((0, 2**bits - 1) for bits in (8, 10, 12, 14, 16)), (-32768, 32767)]
_FLOAT_RANGES = [(0, 1), (-1, 1), *_INTEGER_RANGES]
_NODATA_VALUES = (-999, -9999, -32767, -32768, -99999, -(2**31))
#: Fewer images than this may all be dark by chance, so they are no evidence that a range is too wide.
_MIN_NEW_RANGE_IMAGES = 8


class IntensityRange(NamedTuple):
    """How images of one `kind` are converted to 8 bits. The field names are keys of spec.json and model.json."""

    kind: str
    #: The values that map to 0 and to 255.
    low: float = 0
    high: float = 255
    #: The 10th percentile of the dataset's image contrast, used to match new images to this range.
    faint: float = 0
    #: The gray level behind transparent pixels.
    background: int = 255
    #: A (low, high) pair for each channel, which replaces `low` and `high` for images with several channels.
    channel_ranges: tuple[tuple[float, float], ...] = ()


def parse_intensity_range(fields: Mapping[str, Any]) -> IntensityRange:
    """Build a hashable `IntensityRange` from its JSON form."""
    parsed = IntensityRange(**fields)
    return parsed._replace(channel_ranges=tuple((low, high) for low, high in parsed.channel_ranges))


def convert_to_8_bits(decoded: DecodedImage, bounds: IntensityRange | None) -> Image.Image:
    """Convert to mode L or RGB. If `bounds` is None, use the data type's range and a white background."""
    image = decoded.image
    if decoded.values is not None:
        scaled = _scale_by_range(decoded.values, bounds) if bounds else _scale_by_dtype(decoded.values, image)
        if decoded.missing is not None:
            scaled[decoded.missing] = 0
        return Image.fromarray(pad_to_rgb(scaled))
    assert image is not None
    if image.has_transparency_data:
        level = bounds.background if bounds else 255
        image = Image.alpha_composite(Image.new("RGBA", image.size, (level, level, level)), image.convert("RGBA"))
    return image.convert("L" if image.mode == "L" else "RGB")


def _scale_by_dtype(values: np.ndarray, image: Image.Image | None) -> np.ndarray:
    """Scale `values` to uint8 as runs without stored ranges do. Their fingerprints depend on the exact result."""
    is_16_bit = values.dtype.name == "uint16" if image is None else image.mode.startswith("I;16")
    if is_16_bit and values.ndim == 3:
        return (values >> 8).astype(np.uint8)
    values = np.nan_to_num(values.astype(np.float32))
    maximum = float(values.max())
    white_level = 65535 if is_16_bit else next((w for w in (1, 255, 65535) if maximum <= w), maximum)
    with np.errstate(over="ignore"):
        return (values * (255 / white_level)).round().clip(0, 255).astype(np.uint8)


def _scale_by_range(values: np.ndarray, bounds: IntensityRange) -> np.ndarray:
    if bounds.channel_ranges and values.ndim == 3:
        ranges = _split_range(bounds)
        return np.dstack([_scale_by_range(values[..., index], ranges[index]) for index in range(values.shape[2])])
    scaled = values.astype(np.float32).clip(bounds.low, bounds.high)
    scaled -= bounds.low
    scaled /= bounds.high - bounds.low
    scaled = (scaled * 255).round()
    return np.nan_to_num(255 - scaled if bounds.kind.endswith(INVERTED) else scaled).clip(0, 255).astype(np.uint8)


def _split_range(bounds: IntensityRange) -> list[IntensityRange]:
    """Return an `IntensityRange` for each of `bounds.channel_ranges`."""
    return [IntensityRange(bounds.kind, low, high) for low, high in bounds.channel_ranges]


def _split_statistics(statistics: np.ndarray) -> list[np.ndarray]:
    """Return each channel's (N, 4) columns of `statistics`, which has shape (N, STATISTIC_COUNT)."""
    return np.split(statistics[:, 4:], MAX_CHANNELS, axis=1)


def resize_image(image: Image.Image, size: int, channels: int) -> np.ndarray:
    """Resize `image` without cropping, so the aspect ratio may change. Shape (size, size, channels), uint8."""
    resized_image = image.resize((size, size), Image.Resampling.BICUBIC).convert("L" if channels == 1 else "RGB")
    return np.asarray(resized_image).reshape(size, size, channels)


def compute_intensity_statistics(decoded: DecodedImage) -> tuple[float, ...]:
    """Return (minimum, robust minimum, robust maximum, maximum) for the image, then for each channel if it has several.

    The robust extrema hold for a whole 2×2 block, which excludes hot pixels. For a transparent image, the four values
    are percentiles of the foreground's brightness. The result is padded with NaN to `STATISTIC_COUNT`.
    """
    statistics: list[float] = []
    if decoded.values is not None:
        values = decoded.values.astype(np.float32)
        if decoded.missing is not None:
            values[decoded.missing] = np.nan
        channels = np.array(list(map(_compute_channel_statistics, np.moveaxis(np.atleast_3d(values), 2, 0))))
        statistics = [*np.fmin.reduce(channels[:, :2]), *np.fmax.reduce(channels[:, 2:])]
        if len(channels) > 1:
            statistics.extend(channels.flat)
    elif decoded.image and decoded.kind == TRANSPARENT:
        gray, alpha = map(np.asarray, decoded.image.convert("RGBA").convert("LA").split())
        foreground = gray[alpha > alpha.max() // 2]
        statistics = list(np.percentile(foreground, [0, 2, 98, 100])) if foreground.size else []
    return (*statistics, *[np.nan] * (STATISTIC_COUNT - len(statistics)))


def _compute_channel_statistics(values: np.ndarray) -> tuple[float, float, float, float]:
    """Return the four statistics of one (H, W) channel, ignoring a no-data value that is far below the other values."""
    values = np.where(np.abs(values) < 1e30, values, np.nan)
    minimum, maximum = _compute_extrema(values)
    if minimum in _NODATA_VALUES:
        valid = np.where(values == minimum, np.nan, values)
        valid_minimum = _compute_extrema(valid)[0]
        if valid_minimum - minimum > maximum - valid_minimum > 0:
            values, minimum = valid, valid_minimum
    corners = (values[:-1, :-1], values[:-1, 1:], values[1:, :-1], values[1:, 1:])
    low = _compute_extrema(np.maximum(np.maximum(*corners[:2]), np.maximum(*corners[2:])))[0]
    high = _compute_extrema(np.minimum(np.minimum(*corners[:2]), np.minimum(*corners[2:])))[1]
    return (minimum, low, high, maximum) if low < high else (minimum, minimum, maximum, maximum)


def _compute_extrema(values: np.ndarray) -> tuple[float, float]:
    minimum, maximum = (float(ufunc.reduce(values, None, initial=np.nan)) for ufunc in (np.fmin, np.fmax))
    return minimum, maximum


def fit_dataset_range(kind: str, statistics: np.ndarray, known: Sequence[IntensityRange] = ()) -> IntensityRange:
    """Fit one range to images of one `kind`, or reuse the first of `known` that matches them.

    `statistics` has shape (N, STATISTIC_COUNT).
    """
    statistics = statistics[~np.isnan(statistics[:, 0])]
    known = [known_range for known_range in known if known_range.kind == kind]
    if not len(statistics):
        return known[0] if known else IntensityRange(kind)
    fitted = _choose_background(statistics) if kind == TRANSPARENT else _fit_value_range(kind, statistics)
    if kind != TRANSPARENT:
        fitted = fitted._replace(channel_ranges=_fit_channel_ranges(fitted, statistics))
    for known_range in known:
        margin = 0.1 * (known_range.high - known_range.low)
        covers_fitted = known_range.low - margin <= fitted.low and fitted.high <= known_range.high + margin
        if kind != TRANSPARENT and covers_fitted and _matches_range(known_range, statistics).mean() >= 0.8:
            return known_range._replace(faint=min(known_range.faint, fitted.faint))
    return fitted


def _fit_channel_ranges(shared: IntensityRange, statistics: np.ndarray) -> tuple[tuple[float, float], ...]:
    """Return a range for each channel if one of them would be nearly flat in the `shared` range, and else ()."""
    ranges = []
    for channel in _split_statistics(statistics):
        channel = channel[~np.isnan(channel[:, 0])]
        is_constant = not (channel[:, 1] < channel[:, 2]).any()
        ranges.append(shared if is_constant else _fit_value_range(shared.kind, channel))
    if min(fitted.high - fitted.low for fitted in ranges) >= _MIN_CHANNEL_SPAN * (shared.high - shared.low):
        return ()
    return tuple((fitted.low, fitted.high) for fitted in ranges)


def _choose_background(statistics: np.ndarray) -> IntensityRange:
    """Choose white, black or gray, to contrast with the foreground of the transparent images."""
    light, dark = np.mean(statistics[:, 1] >= 192), np.mean(statistics[:, 2] <= 64)
    return IntensityRange(TRANSPARENT, background=255 if light <= 0.02 else 0 if dark <= 0.02 and light > 0.5 else 128)


def _fit_value_range(kind: str, statistics: np.ndarray) -> IntensityRange:
    minima, lows, highs, maxima = statistics[:, :4].T
    low, high = np.quantile(lows, 0.05, method="lower"), np.quantile(highs, 0.95, method="higher")
    # Extend the range to rarer images and then to single-pixel extremes, but not to outlier files or hot pixels.
    for lower_values, upper_values, margin_factor in ((lows, highs, 2), (minima, maxima, 0.5)):
        margin = margin_factor * (high - low) or np.inf
        low = lower_values[lower_values >= low - margin].min(initial=low)
        high = upper_values[upper_values <= high + margin].max(initial=high)
    contrasts = (highs - lows)[highs > lows]
    low_contrast = float(np.quantile(contrasts, 0.1, method="lower")) if len(contrasts) else 0
    # A standard range that the values mostly fill is the sensor's range, which also holds for its future images.
    is_float = kind.startswith("float")
    for start, end in _FLOAT_RANGES if is_float else _INTEGER_RANGES:
        overshoot = 0.15 * (end - start) if is_float else 0
        fills_range = high - low >= 0.6 * (end - start) or high == low
        if fills_range and start - overshoot <= low and high <= end + overshoot:
            return IntensityRange(kind, start, end, low_contrast)
    return (
        IntensityRange(kind, float(low), float(high), low_contrast)
        if low < high
        else IntensityRange(kind, min(0, low), max(0, high))
    )


def _is_within_range(bounds: IntensityRange, statistics: np.ndarray, tolerance: float) -> np.ndarray:
    """Return whether each image lies within `bounds`, widened by the fraction `tolerance`. Shape (N,).

    For transparent images, return whether the foreground is visible on the background.
    """
    low, high = statistics[:, 1:3].T
    if bounds.kind == TRANSPARENT:
        return np.maximum(high - bounds.background, bounds.background - low) > 16
    margin = tolerance * (bounds.high - bounds.low)
    is_within = (bounds.low - margin <= low) & (low <= bounds.high)
    is_within &= (bounds.low <= high) & (high <= bounds.high + margin)
    if bounds.channel_ranges:
        for channel_range, channel in zip(_split_range(bounds), _split_statistics(statistics), strict=True):
            is_within &= _is_within_range(channel_range, channel, tolerance) | ~(channel[:, 1] < channel[:, 2])
    return is_within


def _matches_range(bounds: IntensityRange, statistics: np.ndarray) -> np.ndarray:
    """Return whether each image has the values and the contrast of the range's dataset. Shape (N,)."""
    # The ranges of common bit depths differ by a factor of four.
    return _is_within_range(bounds, statistics, 0.25) & (statistics[:, 2] - statistics[:, 1] >= bounds.faint / 2.5)


def match_ranges_of_kind(kind: str, statistics: np.ndarray, known: Sequence[IntensityRange]) -> list[IntensityRange]:
    """Return, for each new image of one `kind`, the first of `known` that it matches.

    A match does not depend on the other images in the batch. Images without a match are treated as a new dataset, and
    get a range that is fitted to them.
    """
    known = [known_range for known_range in known if known_range.kind == kind]
    range_indices = np.full(len(statistics), -1)
    for i, known_range in enumerate(known):
        range_indices[(range_indices < 0) & (_matches_range(known_range, statistics) | np.isnan(statistics[:, 0]))] = i
    if np.sum(range_indices < 0) < max(_MIN_NEW_RANGE_IMAGES, len(range_indices) / 2):
        for i, known_range in enumerate(known):
            range_indices[(range_indices < 0) & _is_within_range(known_range, statistics, 1)] = i
    ranges = [*known, fit_dataset_range(kind, statistics[range_indices < 0])]
    return [ranges[i] for i in range_indices]


def match_ranges(
    kinds: Sequence[str], statistics: np.ndarray, known: Sequence[IntensityRange]
) -> list[IntensityRange | None]:
    """Apply `match_ranges_of_kind` to images of mixed `kinds`. Opaque 8-bit images get None."""
    ranges: dict[int, IntensityRange] = {}
    for kind in set(kinds) - {OPAQUE_8_BIT}:
        indices = [i for i, image_kind in enumerate(kinds) if image_kind == kind]
        ranges.update(zip(indices, match_ranges_of_kind(kind, statistics[indices], known), strict=True))
    return [ranges.get(i) for i in range(len(kinds))]


def iter_model_inputs(
    images: Sequence[Any],
    size: int,
    channels: int,
    known: Sequence[IntensityRange] | None,
    open_image: Callable[[Any, int], DecodedImage] = decode_image_file,
) -> Iterator[np.ndarray]:
    """Yield each image as a uint8 array of shape (size, size, channels), converted with a run's `known`.

    `known` is None for a run that predates intensity ranges.
    """
    ranges: list[IntensityRange | None] = [None] * len(images)
    if known is not None:
        measured = [
            (decoded.kind, compute_intensity_statistics(decoded))
            for decoded in (open_image(image, size) for image in images)
        ]
        kinds, statistics = [kind for kind, _ in measured], np.array([values for _, values in measured])
        ranges = match_ranges(kinds, statistics, known)
    for image, intensity_range in zip(images, ranges, strict=True):
        yield resize_image(convert_to_8_bits(open_image(image, size), intensity_range), size, channels)
