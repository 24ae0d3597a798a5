"""Encode thumbnails as data URLs, for embedding in a page."""

import base64
import io
from collections.abc import Sequence

from fdd_cli.data.dataset import Sample
from fdd_cli.data.decoding import load_sample_image, map_in_threads

THUMBNAIL_SIZE, PREVIEW_SIZE = 128, 448
#: Up to this size, PNG is smaller than JPEG, whose artifacts would also be visible when the browser upscales.
_MAX_PNG_SIZE = 32


def to_data_url(content: bytes, image_format: str) -> str:
    return f"data:image/{image_format};base64,{base64.b64encode(content).decode()}"


def encode_thumbnails(samples: Sequence[Sample], threads: int, size: int = THUMBNAIL_SIZE) -> list[str]:
    """Return a data URL for each sample, downscaled to fit in `size` × `size` pixels."""

    def encode_sample(sample: Sample) -> str:
        image, content = load_sample_image(sample, size), io.BytesIO()
        image.thumbnail((size, size))
        # Drop metadata: an ICC profile or a comment can be far larger than the thumbnail, and may be private.
        image.info = {}
        image_format = "png" if max(image.size) <= _MAX_PNG_SIZE else "jpeg"
        image.save(content, image_format, quality=80)
        return to_data_url(content.getvalue(), image_format)

    return list(map_in_threads(encode_sample, samples, threads))
