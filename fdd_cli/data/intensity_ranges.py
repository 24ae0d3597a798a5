"""Assignment of an `IntensityRange` to each high-bit-depth or transparent image, and its serialization in a run."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fdd_cli.data.cache import compute_digest
from fdd_cli.data.dataset import Dataset, Sample
from fdd_cli.data.images.conversion import (
    STATISTIC_COUNT,
    IntensityRange,
    fit_dataset_range,
    match_ranges,
    parse_intensity_range,
)
from fdd_cli.data.images.decoded_image import OPAQUE_8_BIT, TRANSPARENT
from fdd_cli.utils.progress import log_info

#: The ranges of each dataset by its reference, as stored in spec.json. The target is last.
StoredIntensityRanges = Mapping[str, Sequence[Mapping[str, Any]]]


def fit_intensity_ranges(domains: Sequence[Dataset]) -> None:
    """Fit and assign ranges to scanned `domains`. Datasets with similar values share a range, to stay comparable."""
    known_ranges: list[IntensityRange] = []
    for domain in domains:
        kinds, statistics = _collect_statistics(domain)
        range_by_kind = {
            kind: fit_dataset_range(kind, statistics[[sample_kind == kind for sample_kind in kinds]], known_ranges)
            for kind in sorted(set(kinds) - {OPAQUE_8_BIT})
        }
        known_ranges += range_by_kind.values()
        _assign_ranges(domain, [range_by_kind.get(kind) for kind in kinds], known=())


def apply_stored_ranges(domain: Dataset, stored: StoredIntensityRanges | None) -> None:
    """Assign a run's `stored` to the scanned `domain`. They are None if the run predates intensity ranges."""
    kinds, statistics = _collect_statistics(domain)
    if stored is None:
        if set(kinds) - {OPAQUE_8_BIT}:
            log_info(
                f"{domain.reference}: this run stores no intensity ranges, so it reads high-bit-depth images by their "
                "type's full range, and transparent ones on white. Train again if that loses contrast."
            )
        domain.samples = [
            sample._replace(fingerprint=sample.statistics.legacy_fingerprint) if sample.statistics else sample
            for sample in domain.samples
        ]
        return
    range_by_kind = {fields["kind"]: parse_intensity_range(fields) for fields in stored.get(domain.reference, ())}
    known_ranges = parse_stored_ranges(stored)
    ranges = match_ranges(kinds, statistics, [*range_by_kind.values(), *known_ranges])
    # A dataset that the run was trained on keeps its stored range, also for outliers, unless at least half of its
    # images of that kind no longer match it.
    for kind, intensity_range in range_by_kind.items():
        if 2 * ranges.count(intensity_range) > kinds.count(kind):
            ranges = [intensity_range if matched and matched.kind == kind else matched for matched in ranges]
    _assign_ranges(domain, ranges, known_ranges)


def serialize_ranges(domains: Iterable[Dataset]) -> dict[str, list[dict[str, Any]]]:
    """Return the distinct ranges of each dataset that has any, in the form of `StoredIntensityRanges`."""
    used = {
        domain.reference: {sample.intensity_range for sample in domain.samples if sample.intensity_range}
        for domain in domains
    }
    return {reference: [item._asdict() for item in sorted(ranges)] for reference, ranges in used.items() if ranges}


def parse_stored_ranges(stored: StoredIntensityRanges) -> list[IntensityRange]:
    """Return the distinct stored ranges, the target's first, because new images most likely come from the target."""
    return list(dict.fromkeys(parse_intensity_range(item) for items in [*stored.values()][::-1] for item in items))


def _collect_statistics(domain: Dataset) -> tuple[list[str], np.ndarray]:
    """Return each sample's kind, and the statistics, of shape (N, STATISTIC_COUNT). Opaque 8-bit images have NaN."""
    kinds = [sample.statistics.kind if sample.statistics else OPAQUE_8_BIT for sample in domain.samples]
    statistics = np.full((len(kinds), STATISTIC_COUNT), np.nan)
    for i, sample in enumerate(domain.samples):
        if sample.statistics:
            statistics[i] = sample.statistics.values
    return kinds, statistics


def _assign_ranges(domain: Dataset, ranges: Sequence[IntensityRange | None], known: Sequence[IntensityRange]) -> None:
    """Set each sample's range in place, and log those ranges that are not `known`."""
    domain.samples = [_with_range(s, r) if r else s for s, r in zip(domain.samples, ranges, strict=True)]
    for assigned, count in Counter(item for item in ranges if item and item not in known).items():
        if assigned.kind == TRANSPARENT:
            detail = "on " + {0: "black", 255: "white"}.get(assigned.background, "grey")
        elif assigned.channel_ranges:
            detail = "over the channel ranges " + ", ".join(f"{lo:g} to {hi:g}" for lo, hi in assigned.channel_ranges)
        else:
            detail = f"over the range {assigned.low:g} to {assigned.high:g}"
        reason = (
            ", since they do not match the run's ranges" if any(other.kind == assigned.kind for other in known) else ""
        )
        log_info(f"{domain.reference}: reading {count:,} {assigned.kind} image(s) {detail}{reason}.")


def _with_range(sample: Sample, assigned: IntensityRange) -> Sample:
    """Return `sample` with the `assigned` range and a new digest, because the cache key must change with the pixels."""
    parameters = np.array([assigned.low, assigned.high, assigned.background, *np.ravel(assigned.channel_ranges)], "<f8")
    return sample._replace(intensity_range=assigned, digest=compute_digest(sample.digest, parameters.tobytes()))
