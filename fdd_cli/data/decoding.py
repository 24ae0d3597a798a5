"""Decoding of samples to arrays, with a thread pool for large images."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from PIL import Image

from fdd_cli.data.dataset import Sample
from fdd_cli.data.images import conversion
from fdd_cli.data.images.decoded_image import Bands
from fdd_cli.data.images.pillow import register_heic_decoder
from fdd_cli.data.images.reading import decode_image_file

_FAST_CALL_SECONDS, _WARMUP_CALLS = 0.00025, 8
register_heic_decoder()


def load_sample_image(sample: Sample, size: int) -> Image.Image:
    """Return `sample` as an 8-bit image, without resizing. A large JPEG is reduced, but stays larger than `size`."""
    if sample.pixels is not None:
        return Image.fromarray(sample.pixels)
    return conversion.convert_to_8_bits(decode_image_file(sample.path, size, sample.bands), sample.intensity_range)


def decode_sample(sample: Sample, size: int, channels: int) -> np.ndarray:
    """Return `sample` as a uint8 array of shape (size, size, channels)."""
    cached_image = sample.resized_cache.get_image(sample.digest, size) if sample.resized_cache else None
    image = load_sample_image(sample, size) if cached_image is None else Image.fromarray(cached_image)
    return conversion.resize_image(image, size, channels)


def decode_files(
    paths: Sequence[str],
    size: int,
    channels: int,
    known_ranges: Sequence[conversion.IntensityRange] | None,
    bands: Bands,
    thread_count: int,
) -> np.ndarray:
    """Decode unscanned files with a run's `known` ranges. Shape (N, size, size, channels), uint8."""

    def decode_and_measure(sample: Sample) -> tuple[str, tuple[float, ...], np.ndarray]:
        decoded = decode_image_file(sample.path, size, bands)
        return (
            decoded.kind,
            conversion.compute_intensity_statistics(decoded),
            conversion.resize_image(conversion.convert_to_8_bits(decoded, None), size, channels),
        )

    results = map_in_threads(decode_and_measure, [Sample(path, None) for path in paths], thread_count)
    kinds, statistics, default_images = zip(*results, strict=True)
    batch = np.stack(default_images)
    ranges = [] if known_ranges is None else conversion.match_ranges(kinds, np.array(statistics), known_ranges)
    if rescaled_indices := [i for i, intensity_range in enumerate(ranges) if intensity_range]:
        samples = [Sample(paths[i], None, intensity_range=ranges[i], bands=bands) for i in rescaled_indices]
        batch[rescaled_indices] = decode_samples(samples, size, channels, thread_count)
    return batch


def decode_samples(samples: Sequence[Sample], size: int, channels: int, thread_count: int) -> np.ndarray:
    """Return `samples` as a uint8 array of shape (N, size, size, channels)."""
    return np.stack(list(map_in_threads(lambda sample: decode_sample(sample, size, channels), samples, thread_count)))


def map_in_threads[T](function: Callable[[Sample], T], samples: Sequence[Sample], thread_count: int) -> Iterator[T]:
    """Yield `function(sample)` for each sample in order, starting threads only if the first calls are slow.

    Pillow releases the GIL while it decodes and resizes. For small images Python code dominates, and threads would
    halve the throughput.
    """
    start_time, index = time.perf_counter(), 0
    while index < len(samples) and time.perf_counter() - start_time < _FAST_CALL_SECONDS * (index + _WARMUP_CALLS):
        yield function(samples[index])
        index += 1
    chunk_size = max(1, len(samples) // (4 * thread_count))
    chunks = [samples[start : start + chunk_size] for start in range(index, len(samples), chunk_size)]
    with ThreadPoolExecutor(thread_count) as pool:
        for results in pool.map(lambda chunk: [function(sample) for sample in chunk], chunks):
            yield from results
