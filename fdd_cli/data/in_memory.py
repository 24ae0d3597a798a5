"""Decoding of the images that are passed to the Python interface: paths, PIL images and arrays."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np
from PIL import Image

from fdd_cli.data.images.decoded_image import KINDS, Bands, DecodedImage, build_image
from fdd_cli.data.images.orientation import orient_image, read_orientation
from fdd_cli.data.images.pillow import build_rgba_image, convert_pillow_image, get_storage_format
from fdd_cli.data.images.reading import decode_image_file, report_unreadable, translate_decoder_errors
from fdd_cli.utils.errors import InputError


def to_image_list(images: Any) -> list[Any]:
    """Return one image or an iterable of images as a list. An array with up to three dimensions is one image."""
    is_sequence = isinstance(images, Iterable) and not isinstance(images, str | os.PathLike)
    return list(images) if is_sequence and getattr(images, "ndim", 4) >= 4 else [images]


def get_image_path(image: Any) -> str | None:
    """Return the absolute path if `image` is a path, and otherwise None."""
    return os.path.abspath(os.path.expanduser(image)) if isinstance(image, str | os.PathLike) else None


def decode_input_image(image: Any, size: int, bands: Bands) -> DecodedImage:
    """Decode `image`, with the same result as for a lossless file of it."""
    if path := get_image_path(image):
        if os.path.isdir(path):
            raise InputError(f"{path} is a directory. Give its images, or call fdd_cli.predict(run, directory).")
        return decode_image_file(path, size, bands)
    if isinstance(image, Image.Image):
        with report_unreadable(getattr(image, "filename", None) or "A PIL image"), translate_decoder_errors():
            storage = get_storage_format(image)
            # Loading a TIFF applies its orientation and removes the tag.
            image.load()
            return convert_pillow_image(orient_image(image, read_orientation(image)), bands, *storage)
    return _decode_array(np.asarray(image), bands)


def _decode_array(values: np.ndarray, bands: Bands) -> DecodedImage:
    dtype = values.dtype.name
    description = f"An array of type {dtype} and shape {values.shape}"
    is_channels_first = values.ndim == 3 and values.shape[2] > 4 and values.shape[0] < min(values.shape[1:])
    if dtype not in ("uint8", *KINDS) or values.ndim not in (2, 3) or not values.size or is_channels_first:
        raise InputError(
            f"{description} is not read as an image. Give H×W or H×W×C in uint8, uint16, int16, int32 or float32. "
            "Give several grey images as a list."
        )
    with report_unreadable(description):
        if dtype == "uint8" and values.shape[2:] == (4,):
            return build_rgba_image(values, bands)
        return build_image(values, bands, is_rgb=values.shape[2:] == (3,))
