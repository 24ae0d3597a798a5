"""The Orientation tag of EXIF and TIFF."""

import numpy as np
from PIL import Image

ORIENTATION_TAG = 274
_TRANSPOSITIONS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def parse_orientation(value: object) -> int:
    """Return the tag's value as 1 to 8, also if it is stored as text. An invalid value gives 1, which is upright."""
    return next((number for number in _TRANSPOSITIONS if value in (number, str(number))), 1)


def read_orientation(image: Image.Image) -> int:
    try:
        return parse_orientation(image.getexif().get(ORIENTATION_TAG))
    except Exception:  # Pillow raises many types for malformed EXIF, which must not reject the pixels.
        return 1


def orient_image(image: Image.Image, orientation: int) -> Image.Image:
    """Unlike `ImageOps.exif_transpose`, this does not serialize the EXIF block again, which fails on mistyped tags."""
    return image if orientation == 1 else image.transpose(_TRANSPOSITIONS[orientation])


def orient_array(values: np.ndarray, orientation: int) -> np.ndarray:
    """Apply `orientation` to an array whose first axes are (H, W)."""
    if orientation >= 5:
        values = values.swapaxes(0, 1)
    return values[:: -1 if orientation in (3, 4, 7, 8) else 1, :: -1 if orientation in (2, 3, 6, 7) else 1]
