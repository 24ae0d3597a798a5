"""The `Dataset` and `Sample` types that every reader returns."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from fdd_cli.data.images.conversion import IntensityRange
from fdd_cli.data.images.decoded_image import Bands
from fdd_cli.data.images.resized_cache import ResizedImageCache
from fdd_cli.utils.errors import InputError

MAX_IMAGES = 5_000_000


class ImageStatistics(NamedTuple):
    """The kind and the intensity statistics that the scan found for a high-bit-depth or transparent image."""

    kind: str
    values: tuple[float, ...]
    #: The fingerprint recorded by runs that predate intensity ranges.
    legacy_fingerprint: bytes


class Sample(NamedTuple):
    #: The file's absolute path, or a name such as `mnist/test/00042` for an image held in `pixels`.
    path: str
    label: str | None
    pixels: np.ndarray | None = None
    #: Hash of the content, bands and intensity range, used as the cache key. The scan sets this and `fingerprint`.
    digest: bytes = b""
    #: Hash of a thumbnail, equal for copies of an image in any lossless format.
    fingerprint: bytes = b""
    statistics: ImageStatistics | None = None
    intensity_range: IntensityRange | None = None
    #: The cache in which the scan may have stored resized copies of this image.
    resized_cache: ResizedImageCache | None = None
    #: The channels that the scan read, which every later decoding must also read.
    bands: Bands = ()


@dataclass
class Dataset:
    """The samples of one domain."""

    #: The absolute path or catalog name that identifies the dataset from any working directory.
    reference: str
    samples: list[Sample]
    #: The evaluation split, if the dataset has one.
    test: list[Sample] | None = None
    #: Whether the labels are integers that index the source's classes.
    numbered: bool = False
    #: The class name of each integer label, if the list file gave both.
    numbering: dict[str, str] = field(default_factory=dict)

    @property
    def eval_samples(self) -> list[Sample]:
        return self.samples if self.test is None else self.test


def check_image_count(count: int, location: object) -> None:
    if count > MAX_IMAGES:
        raise InputError(f"{location} holds more than {MAX_IMAGES:,} images, which is the limit. Use a sample of them.")
