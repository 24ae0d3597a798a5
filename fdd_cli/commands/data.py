"""`fdd data` and `fdd cache`. None of them needs torch, except for a deep check and the digit data sets."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from fdd_cli.config.run_spec import validate_settings
from fdd_cli.data import cache
from fdd_cli.data.catalog import registry
from fdd_cli.data.catalog.download import download_dataset, is_present
from fdd_cli.data.classes import Classes, normalize_class_name
from fdd_cli.data.dataset import Dataset, Sample
from fdd_cli.data.readers.resolver import open_dataset
from fdd_cli.data.scan import scan_images
from fdd_cli.runtime.cpus import get_cpu_count
from fdd_cli.schemas.data import CacheReport, CheckReport, DataSetEntry, DataSetList, DomainCheck
from fdd_cli.utils.errors import InputError, make_unknown_name_error, translate_resource_errors


@translate_resource_errors()
def check_data(
    domains: Sequence[str | Path],
    data_root: str | None = None,
    deep: bool = False,
    channels: str | Sequence[int] | None = None,
    **settings: Any,
) -> CheckReport:
    """Count, read and compare domains. Classes are compared with those of the first.

    `settings` choose the backbone and the device of a `deep` check.
    """
    if settings and not deep:
        raise InputError(f"Only --deep uses {', '.join(settings)}. Add it.")
    bands = validate_settings({"channels": channels}, partial=True).data.bands
    opened = [open_dataset(str(reference), data_root) for reference in domains]
    unreadable = scan_images(opened, get_cpu_count(), bands=bands)
    try:
        classes = Classes.from_datasets(opened[:1])
    except InputError:
        classes = Classes([], {})
    named = [_normalize_labels(domain, classes) for domain in opened]
    domain_counts = Counter(key for samples in named for key in {sample.fingerprint for sample in samples})
    groups = _group_duplicates(sample for samples in named for sample in samples)
    found = None
    if deep:
        from fdd_cli.pipeline.deep_check import run_deep_check

        found = run_deep_check(named, settings)
    return CheckReport(
        deep=found,
        domains=[_check_domain(domain, samples, classes) for domain, samples in zip(opened, named, strict=True)],
        unreadable=unreadable,
        duplicates_across=_get_paths(group for group in groups if domain_counts[group[0].fingerprint] > 1),
        conflicting_labels=_get_paths(group for group in groups if len({s.label for s in group} - {None}) > 1),
    )


def _normalize_labels(domain: Dataset, classes: Classes) -> list[Sample]:
    """Return the samples, with each label in the first domain's spelling."""
    samples = [*domain.samples, *(domain.test or [])]
    labels = {sample.label for sample in samples if sample.label is not None}
    names = {label: classes.find(label, domain.numbered) or label for label in labels}
    return [sample._replace(label=names.get(sample.label or "")) for sample in samples]


def _check_domain(domain: Dataset, samples: list[Sample], classes: Classes) -> DomainCheck:
    counts = Counter(sample.label for sample in samples if sample.label is not None)
    return DomainCheck(
        domain=domain.reference,
        count=len(samples),
        unlabelled=len(samples) - counts.total(),
        per_class=dict(sorted(counts.items())),
        imbalance=max(counts.values()) / min(counts.values()) if counts else None,
        missing_classes=[name for name in classes.names if counts and name not in counts],
        unknown_classes=sorted(counts.keys() - set(classes.names)) if classes.names else [],
        duplicates=_get_paths(_group_duplicates(samples)),
    )


def _group_duplicates(samples: Iterable[Sample]) -> list[list[Sample]]:
    groups: dict[bytes, list[Sample]] = {}
    for sample in samples:
        groups.setdefault(sample.fingerprint, []).append(sample)
    return [group for group in groups.values() if len(group) > 1]


def _get_paths(groups: Iterable[list[Sample]]) -> list[list[str]]:
    return [[sample.path for sample in group] for group in groups]


@translate_resource_errors()
def list_data(data_root: str | None = None) -> DataSetList:
    """List the named datasets, and whether each is on this machine."""
    root = registry.get_data_root(data_root)
    entries = [
        DataSetEntry(
            name=entry.name,
            domains=list(map(entry.get_domain_name, entry.domains)),
            count=sum(entry.domains.values()),
            megabytes=entry.megabytes,
            credit=entry.credit,
            present=is_present(entry, root),
        )
        for entry in registry.CATALOG.values()
    ]
    return DataSetList(data_root=str(root), data_sets=entries)


@translate_resource_errors()
def fetch_data(names: Sequence[str], data_root: str | None = None) -> DataSetList:
    """Download data sets, each named by itself or by one of its domains."""
    entries = []
    for name in names:
        found = [d for d in registry.CATALOG.values() if normalize_class_name(d.name) == normalize_class_name(name)]
        found = found or [entry for entry, _ in registry.find_entries(name)]
        if len(found) != 1:
            raise make_unknown_name_error("data set", name, registry.CATALOG)
        entries += found
    for entry in entries:
        if not is_present(entry, registry.get_data_root(data_root)):
            download_dataset(entry, registry.get_data_root(data_root))
    return list_data(data_root)


@translate_resource_errors()
def cache_info() -> CacheReport:
    sizes = {stem.name: sum(file.stat().st_size for file in files) for stem, files in cache.list_cache_files().items()}
    return CacheReport(folder=str(cache.get_cache_root()), tables=sizes, bytes=sum(sizes.values()), cleared=False)


@translate_resource_errors()
def clear_cache() -> CacheReport:
    """Delete the cached pixels and features. Runs in progress keep what they have open."""
    before = cache_info()
    for stem, files in cache.list_cache_files().items():
        with cache.lock_table(stem):
            for file in files:
                file.unlink(missing_ok=True)
    return before.model_copy(update={"cleared": True})
