"""The canonical order of samples, and the source's validation split."""

from collections.abc import Sequence

import numpy as np

from fdd_cli.data.cache import KEY_BYTES
from fdd_cli.data.dataset import Sample
from fdd_cli.data.near_duplicates import DuplicatePairs
from fdd_cli.utils.progress import log_info

MAX_VALIDATION_COUNT = 2000
_MIN_QUOTA_TO_SPLIT_GROUPS = 2


def sort_by_content(samples: Sequence[Sample]) -> list[Sample]:
    """Sort by content hash, so that paths, and thus the target's labels, cannot influence the order."""
    return sorted(samples, key=lambda sample: (sample.fingerprint, sample.digest))


def stack_fingerprints(samples: Sequence[Sample]) -> np.ndarray:
    """Return the samples' fingerprints. Shape (N, KEY_BYTES), uint8."""
    return np.frombuffer(b"".join(sample.fingerprint for sample in samples), np.uint8).reshape(-1, KEY_BYTES)


def deduplicate(samples: Sequence[Sample]) -> list[Sample]:
    """Return one sample for each fingerprint, sorted by content."""
    return list({sample.fingerprint: sample for sample in sort_by_content(samples)}.values())


def find_unique_indices(rows: np.ndarray) -> np.ndarray:
    """Return the sorted indices of the first occurrence of each fingerprint in `rows`, of shape (N, KEY_BYTES)."""
    return np.sort(np.unique(np.ascontiguousarray(rows).view(f"V{KEY_BYTES}")[:, 0], True)[1])


def split_validation(
    samples: Sequence[Sample],
    labels: np.ndarray,
    fraction: float,
    seed: int,
    near_duplicates: DuplicatePairs | None = None,
) -> np.ndarray:
    """Return the mask of a stratified, group-aware validation split. `labels` and the mask have shape (N,).

    About `fraction` of each class is selected, and never a whole class. Duplicates stay on one side of the split, and
    so do `near_duplicates` unless their group is too large.
    """
    # scikit-learn's StratifiedGroupKFold and GroupShuffleSplit cannot split an oversized group or keep every class in
    # training: with 50 classes of one group each, both put 5 whole classes in the validation set.
    _, unique_indices, inverse = np.unique(stack_fingerprints(samples).view(f"V{KEY_BYTES}")[:, 0], True, True)
    unique_count = len(unique_indices)
    labels, fraction = labels[unique_indices], min(fraction, MAX_VALIDATION_COUNT / unique_count)
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(unique_count)
    sizes = np.bincount(labels)
    class_indices = np.split(shuffled[np.argsort(labels[shuffled], kind="stable")], np.cumsum(sizes)[:-1])
    # Stochastic rounding gives small classes the requested fraction in expectation.
    quotas = np.minimum(fraction * sizes + rng.random(len(sizes)), (sizes - 1).clip(min=0)).astype(int)

    duplicates = near_duplicates or DuplicatePairs.merge([])
    pairs = inverse[duplicates.pairs]
    # A near duplicate with a different label cannot inflate the validation accuracy.
    is_same_class = labels[pairs[:, 0]] == labels[pairs[:, 1]]
    duplicates = DuplicatePairs(pairs[is_same_class], duplicates.ratios[is_same_class])
    groups = duplicates.find_groups(unique_count)
    max_group_sizes = np.zeros_like(sizes)
    np.maximum.at(max_group_sizes, labels, np.bincount(groups)[groups])

    # A group that leaves too few images of its class for the quota is split at its most distant pairs.
    must_split = (quotas >= _MIN_QUOTA_TO_SPLIT_GROUPS) & (sizes - max_group_sizes < quotas)
    max_sizes = np.where(must_split, quotas, sizes)[labels]
    is_validation = _select_groups(class_indices, quotas, duplicates.find_groups(unique_count, max_sizes))
    if quotas.sum() >= _MIN_QUOTA_TO_SPLIT_GROUPS and 2 * is_validation.sum() < quotas.sum():
        is_validation = _select_groups(class_indices, quotas, duplicates.find_groups(unique_count, quotas[labels]))
    if (count := np.sum(np.bincount(groups)[groups] > 1)) and is_validation.any():
        leaked_count = np.isin(groups[is_validation], groups[~is_validation]).sum()
        note = f", except for {leaked_count:,} in oversized groups" if leaked_count else ""
        log_info(
            f"Keeping {count:,} source images on the same side of the validation split as their near duplicates{note}."
        )
    return is_validation[inverse]


def _select_groups(class_indices: list[np.ndarray], quotas: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return a mask of whole `groups`, selected in each class's shuffled order. Shape (N,).

    The difference between a class's quota and its selected count carries over to the next class.
    """
    group_sizes = np.bincount(groups, minlength=len(groups))
    is_selected, deficit = np.zeros(len(groups), dtype=bool), 0
    for indices, quota in zip(class_indices, quotas.tolist(), strict=True):
        deficit += quota
        capacity = max(quota, len(indices) // 2)
        roots = indices[group_sizes[indices] > 0]
        for root, size in zip(roots.tolist(), group_sizes[roots].tolist(), strict=True):
            if size <= min(2 * deficit, capacity):
                is_selected[root], deficit, capacity = True, deficit - size, capacity - size
    return is_selected[groups]
