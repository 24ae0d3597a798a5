"""A fast scan of each dataset before any expensive work, which validates and hashes its images."""

import os
import struct
import time
from collections import Counter
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from fdd_cli.data.cache import KEY_BYTES, CacheTable, compute_digest
from fdd_cli.data.dataset import Dataset, ImageStatistics, Sample
from fdd_cli.data.decoding import map_in_threads
from fdd_cli.data.images import conversion
from fdd_cli.data.images.decoded_image import (
    KINDS,
    TRANSPARENT,
    Bands,
    ChannelUse,
    DecodedImage,
    NotAnImageError,
    UnreadableImageError,
    format_bands,
)
from fdd_cli.data.images.formats import count_by_suffix, find_sidecars
from fdd_cli.data.images.reading import decode_image_bytes, read_image_file, translate_decoder_errors
from fdd_cli.data.images.resized_cache import ResizedImageCache
from fdd_cli.data.images.tiff import TIFF_SIGNATURES
from fdd_cli.data.intensity_ranges import fit_intensity_ranges
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.progress import log_info, track_progress
from fdd_cli.utils.text import format_list

_THUMBNAIL_SIZE = 32
_CHUNK_SIZE = 256
#: Digest, fingerprint, legacy fingerprint, image kind, channel use and intensity statistics.
_SCAN_RECORD = struct.Struct(f"<{KEY_BYTES}s{KEY_BYTES}s{KEY_BYTES}sBB{conversion.STATISTIC_COUNT}f")
#: Part of a TIFF's digest. Increment it when TIFF decoding changes, so that other formats keep their cached rows.
_TIFF_VERSION = b"tiff-2"
#: Unreadable files are all listed, unless more than this many have one cause.
_MAX_LISTED_PER_CAUSE = 10
# File timestamps are coarse, so a more recently changed file could change again and keep its timestamps.
_MIN_FILE_AGE_NS = 2 * 10**9


def scan_images(
    domains: Sequence[Dataset], thread_count: int, fit_ranges: bool = True, sizes: Sequence[int] = (), bands: Bands = ()
) -> dict[str, str]:
    """Set each sample's digest, fingerprint and intensity range, and drop the unreadable samples, in place.

    Return the reason for each unreadable path. A caller that applies a run's stored ranges disables `fit_ranges`.
    `sizes` are the sizes to which the caller will resize the images.
    """
    unreadable: dict[str, str] = {}
    selected_count = 0
    for domain in domains:
        if domain.samples[0].pixels is None:
            _exclude_sidecars(domain)
            cache = ResizedImageCache(sizes)
            domain.samples, channel_uses = _scan_files(domain, thread_count, unreadable, cache, bands)
            _report_channel_use(domain, channel_uses, bands)
            selected_count += channel_uses[ChannelUse.SELECTED]
        else:
            domain.samples = [_hash_array_sample(sample) for sample in domain.samples]
            domain.test = domain.test and [_hash_array_sample(sample) for sample in domain.test]
    if fit_ranges:
        if bands and not selected_count and not unreadable:
            raise InputError(f"No image has the channels of --channels {format_bands(bands)}. Correct it or remove it.")
        fit_intensity_ranges(domains)
    return unreadable


def require_readable(
    domains: Sequence[Dataset],
    thread_count: int,
    skip_bad: bool,
    fit_ranges: bool = True,
    sizes: Sequence[int] = (),
    bands: Bands = (),
) -> dict[str, str]:
    """Run `scan_images`, and raise if an image is unreadable, unless `skip_bad` is set and no dataset becomes empty."""
    unreadable = scan_images(domains, thread_count, fit_ranges, sizes, bands)
    lines = "\n".join(describe_unreadable(unreadable))
    if unreadable and not (skip_bad and all(domain.samples for domain in domains)):
        remedy = "Repair or replace them." if skip_bad else "Repair or remove them, or skip them with --skip-bad."
        raise InputError(f"{len(unreadable)} image(s) cannot be read:\n{lines}\n{remedy}")
    if unreadable:
        log_info(f"Skipping {len(unreadable)} unreadable image(s):\n{lines}")
    return unreadable


def describe_unreadable(reasons: dict[str, str]) -> list[str]:
    """Return indented lines for `reasons` by path. Files of an unsupported format or a common cause are counted."""
    paths_by_reason: dict[str, list[str]] = {}
    for path, reason in reasons.items():
        paths_by_reason.setdefault(reason, []).append(path)
    lines = []
    for reason, paths in paths_by_reason.items():
        if type_count := count_by_suffix(paths):
            lines.append(f"  {type_count} file(s) ({format_list(paths, 2)}): {reason}")
        elif len(paths) > _MAX_LISTED_PER_CAUSE and not reason.startswith(("it is damaged", "the file is")):
            lines.append(f"  {len(paths):,} files ({format_list(paths, 2)}): {reason}")
        else:
            lines += [f"  {path}: {reason}" for path in paths]
    return lines


def _exclude_sidecars(domain: Dataset) -> None:
    if sidecars := find_sidecars([sample.path for sample in domain.samples]):
        domain.samples = [sample for sample in domain.samples if sample.path not in sidecars]
        log_info(f"{domain.reference}: skipping {count_by_suffix(sidecars)} file(s) beside images of the same name.")


def _report_channel_use(domain: Dataset, counts: Counter[int], bands: Bands) -> None:
    if count := counts[ChannelUse.RGB_ONLY]:
        log_info(f"{domain.reference}: reading RGB from {count:,} image(s) with a fourth band. See --channels.")
    if count := counts[ChannelUse.SELECTED]:
        log_info(f"{domain.reference}: reading channels {format_bands(bands)} of {count:,} image(s).")
    if bands and (count := counts[ChannelUse.ALL]):
        log_info(f"{domain.reference}: reading {count:,} grey or RGB image(s) unchanged: they lack those channels.")


def _hash_array_sample(sample: Sample) -> Sample:
    assert sample.pixels is not None
    pixel_digest = compute_digest(str(sample.pixels.shape).encode(), sample.pixels.tobytes())
    return Sample(sample.path, sample.label, sample.pixels, pixel_digest, pixel_digest)


def _compute_file_key(path: str, bands: Bands) -> bytes:
    """Return a cache key that changes with the file. It includes ctime, which changes even if mtime is restored."""
    try:
        stat = os.stat(path)
    except (OSError, ValueError):
        return os.urandom(KEY_BYTES)
    if time.time_ns() - stat.st_ctime_ns < _MIN_FILE_AGE_NS:
        return os.urandom(KEY_BYTES)
    state = (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino, bands)
    return compute_digest(os.fsencode(path), repr(state).encode())


def _make_thumbnail(decoded: DecodedImage, intensity_range: conversion.IntensityRange | None) -> bytes:
    return conversion.resize_image(conversion.convert_to_8_bits(decoded, intensity_range), _THUMBNAIL_SIZE, 3).tobytes()


def _build_scan_record(content: bytes, resized_cache: ResizedImageCache, bands: Bands) -> bytes:
    decoded = decode_image_bytes(content, _THUMBNAIL_SIZE, bands)
    key = compute_digest(content, _TIFF_VERSION if content.startswith(TIFF_SIGNATURES) else b"")
    if decoded.channel_use == ChannelUse.SELECTED:
        key = compute_digest(key, format_bands(bands).encode())
    resized_cache.add_image(key, decoded, len(content))
    fingerprint = legacy_fingerprint = compute_digest(_make_thumbnail(decoded, None))
    # With the default range or background an image may be blank, and would then match every other blank image.
    if decoded.values is not None:
        fingerprint = compute_digest(str(decoded.values.shape).encode(), decoded.values.astype("<f4").tobytes())
    elif decoded.kind == TRANSPARENT:
        on_black = _make_thumbnail(decoded, conversion.IntensityRange(decoded.kind, background=0))
        fingerprint = compute_digest(legacy_fingerprint, on_black)
    return _SCAN_RECORD.pack(
        key,
        fingerprint,
        legacy_fingerprint,
        KINDS.index(decoded.kind),
        decoded.channel_use,
        *conversion.compute_intensity_statistics(decoded),
    )


def _scan_file(resized_cache: ResizedImageCache, bands: Bands, sample: Sample) -> bytes | tuple[bool, str]:
    """Return the file's packed scan record, or `(is_image, reason)` if it is unreadable."""
    try:
        # Malformed palettes and transparency fail only on conversion.
        with translate_decoder_errors():
            return _build_scan_record(read_image_file(sample.path), resized_cache, bands)
    except UnreadableImageError as error:
        return not isinstance(error, NotAnImageError), str(error)


def _scan_files(
    domain: Dataset, thread_count: int, unreadable: dict[str, str], cache: ResizedImageCache, bands: Bands
) -> tuple[list[Sample], Counter[int]]:
    """Return the readable samples, and their count for each `ChannelUse`."""
    keys = [_compute_file_key(sample.path, bands) for sample in domain.samples]
    non_images: dict[str, str] = {}
    table = CacheTable("survey-channels", (_SCAN_RECORD.size,), np.uint8)
    with table.open(keys):
        uncached = [(key, sample) for key, sample in zip(keys, domain.samples, strict=True) if key not in table]
        with track_progress(f"Checking {Path(domain.reference).name}", len(uncached)) as advance:
            for start in range(0, len(uncached), _CHUNK_SIZE):
                chunk = uncached[start : start + _CHUNK_SIZE]
                records: dict[bytes, bytes] = {}
                results = map_in_threads(partial(_scan_file, cache, bands), [s for _, s in chunk], thread_count)
                for (key, sample), result in zip(chunk, results, strict=True):
                    if isinstance(result, bytes):
                        records[key] = result
                    else:
                        is_image, reason = result
                        (unreadable if is_image else non_images)[sample.path] = reason
                if records:
                    table.append(list(records), np.frombuffer(b"".join(records.values()), np.uint8))
                advance(len(chunk))
        readable = [(key, sample) for key, sample in zip(keys, domain.samples, strict=True) if key in table]
        rows, indices = table.lookup([key for key, _ in readable])
    if not readable:
        unreadable |= non_images
    elif non_images:
        log_info(f"{domain.reference}: skipping {len(non_images):,} DICOM file(s) without an image.")
    samples, channel_uses = [], Counter[int]()
    for (_, sample), row in zip(readable, rows[indices], strict=True):
        digest, fingerprint, legacy_fingerprint, kind, channel_use, *values = _SCAN_RECORD.unpack(row.tobytes())
        statistics = ImageStatistics(KINDS[kind], tuple(values), legacy_fingerprint) if kind else None
        samples.append(
            Sample(sample.path, sample.label, None, digest, fingerprint, statistics, None, cache or None, bands)
        )
        channel_uses[channel_use] += 1
    return samples, channel_uses
