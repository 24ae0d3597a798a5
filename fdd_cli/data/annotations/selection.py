"""Infer which labels are representative: a nearly complete prefix of a query round or of the random sample order.

A user who labels only the mistakes, or only one class, among such images leaves gaps, and so fails this test.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from fdd_cli.data.annotations.annotation_set import AnnotationSet, Selection
from fdd_cli.data.dataset import Sample
from fdd_cli.data.split import deduplicate
from fdd_cli.schemas.annotations import MIN_REPRESENTATIVE_LABELS

#: The labelled fraction that a prefix needs. The rest may be images that the user could not classify.
MIN_LABELLED_FRACTION = 0.75

#: Fingerprints in the order in which fdd offers them for labelling, and the selection that a prefix of them has.
type QueryOrder = tuple[Selection, Iterable[bytes]]


def _get_sample_sort_key(fingerprint: bytes) -> bytes:
    """Return the image's key in the random sample order, which depends on its content alone.

    A fingerprint is a hash. Training orders images by its leading bytes, so its trailing bytes are independent of that.
    """
    return fingerprint[::-1]


def sort_in_sample_order(samples: Sequence[Sample]) -> list[Sample]:
    """Return the distinct images in random order. Every prefix is a simple random sample, for any run."""
    return sorted(deduplicate(samples), key=lambda sample: _get_sample_sort_key(sample.fingerprint))


def get_sample_order(fingerprints: Iterable[bytes]) -> QueryOrder:
    return "random", sorted(set(fingerprints), key=_get_sample_sort_key)


def find_labelled_prefix(ranks: Mapping[bytes, int], labels: Mapping[bytes, str | None]) -> list[bytes]:
    """Return the keys in the longest prefix that is nearly fully labelled. `ranks` are the labels' 1-based ranks."""
    keys = sorted(ranks, key=ranks.__getitem__)
    # Where one class dominates the target, its labels alone can nearly complete a prefix.
    if keys and ranks[keys[-1]] > len(keys) and len({labels[key] for key in keys}) == 1:
        return []
    counts = (count for count, key in enumerate(keys, 1) if count >= MIN_LABELLED_FRACTION * ranks[key])
    return keys[: max(counts, default=0)]


def infer_selections(annotations: AnnotationSet, orders: Iterable[QueryOrder]) -> AnnotationSet:
    """Set the `selection` of every label. `orders` is consumed only while some label's selection is unknown."""
    labels = {entry.key: entry.label for entry in annotations.labelled}
    rounds: dict[str, dict[bytes, int]] = {}
    for entry in annotations.labelled:
        if entry.query:
            rounds.setdefault(entry.query[0], {})[entry.key] = entry.query[1]
    queried = (key for ranks in rounds.values() for key in find_labelled_prefix(ranks, labels))
    inferred: dict[bytes, Selection] = dict.fromkeys(queried, "query")
    unknown_keys = {e.key for e in annotations.labelled if not (e.selection or e.query or e.from_folders)}
    for selection, order in orders if unknown_keys else ():
        prefix = find_labelled_prefix({key: rank for rank, key in enumerate(order, 1) if key in labels}, labels)
        # A few of many user-selected labels can lead an order by chance.
        if len(prefix) >= min(MIN_REPRESENTATIVE_LABELS, len(unknown_keys)):
            inferred |= dict.fromkeys(unknown_keys.intersection(prefix), selection)
            unknown_keys.difference_update(prefix)
        if not unknown_keys:
            break
    entries = [
        entry
        if entry.label is None or entry.is_representative
        else entry.model_copy(update={"selection": inferred.get(entry.key, "user")})
        for entry in annotations.entries
    ]
    return replace(annotations, entries=entries)
