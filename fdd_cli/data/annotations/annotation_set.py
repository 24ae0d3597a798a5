"""The annotations of a run and of its ancestors. Images are identified by fingerprint, not by path."""

from base64 import b64decode, b64encode
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import BaseModel, ConfigDict

from fdd_cli.data.classes import UNKNOWN, Classes
from fdd_cli.data.dataset import Dataset, Sample
from fdd_cli.data.near_duplicates import find_duplicates_of, get_thumbnail_descriptors
from fdd_cli.data.split import deduplicate
from fdd_cli.schemas.annotations import MIN_REPRESENTATIVE_LABELS
from fdd_cli.utils.errors import InputError

#: Label correction holds every candidate's probabilities for every labelled image.
MAX_LABELS, MAX_CLASSES = 100_000, 2000

#: How an image was selected for labelling: by `fdd label`, at random, or by the user.
type Selection = Literal["query", "random", "user"]
REPRESENTATIVE_SELECTIONS = ("query", "random")


class Annotation(BaseModel):
    model_config = ConfigDict(frozen=True)

    path: str
    fingerprint: str
    #: A class name, the unknown label, or None for an image that was queried and left blank.
    label: str | None
    #: Whether the label is simulated, from the target dataset's evaluation labels.
    from_folders: bool = False
    #: The thumbnail descriptor for finding near duplicates, as base64-encoded float16.
    outline: str = ""
    #: None until it has been inferred, and in runs that did not record it.
    selection: Selection | None = None
    #: The ID of the image's query round, and its 1-based rank in it, if the labels file gave them.
    query: tuple[str, int] | None = None

    @property
    def key(self) -> bytes:
        return bytes.fromhex(self.fingerprint)

    @property
    def is_representative(self) -> bool:
        return self.selection in REPRESENTATIVE_SELECTIONS or self.from_folders

    def update_with(self, newer: "Annotation") -> "Annotation":
        """Return the entry with `newer`'s label. A correction does not change how the image was selected."""
        if newer.label is None:
            return self
        changes = {"outline": self.outline, "query": newer.query or self.query}
        if self.is_representative:
            changes |= {"selection": self.selection or "query"}
        return newer.model_copy(update=changes)


@dataclass(frozen=True)
class AnnotationSet:
    source_classes: Classes
    entries: Sequence[Annotation] = ()
    #: The fingerprints of the labelled images' near duplicates, in the domains that have been searched.
    near_duplicates: frozenset[bytes] = frozenset()

    @cached_property
    def labelled(self) -> list[Annotation]:
        return [entry for entry in self.entries if entry.label is not None]

    @cached_property
    def excluded_keys(self) -> set[bytes]:
        """The fingerprints of the labelled images and their near duplicates, which all metrics exclude."""
        return {entry.key for entry in self.labelled} | self.near_duplicates

    @cached_property
    def added_classes(self) -> list[str]:
        known = self.source_classes
        return sorted({str(entry.label) for entry in self.labelled} - {*known.names, known.unknown_label})

    @cached_property
    def classes(self) -> Classes:
        return Classes([*self.source_classes.names, *self.added_classes], self.source_classes.numbering)

    @property
    def indices(self) -> np.ndarray:
        """The class index of each of `labelled`, of shape (N,). The unknown class is UNKNOWN."""
        index = {name: i for i, name in enumerate(self.classes.names)}
        return np.array([index.get(str(entry.label), UNKNOWN) for entry in self.labelled], np.int64)

    @property
    def representative_mask(self) -> np.ndarray:
        """Whether each of `labelled` is treated as representative of the target. Shape (N,)."""
        mask = np.array([entry.is_representative for entry in self.labelled], bool)
        return mask & (mask.sum() >= MIN_REPRESENTATIVE_LABELS)

    def count_new_labels(self, earlier: "AnnotationSet") -> int:
        """Count the labels that `earlier` lacks, gives another class, or recorded as user-selected unlike these."""
        before = {entry.key: entry for entry in earlier.labelled}
        return sum(
            (old := before.get(entry.key)) is None
            or old.label != entry.label
            or (old.selection == "user" and entry.is_representative)
            for entry in self.labelled
        )

    def merge(self, newer: Iterable[Annotation]) -> "AnnotationSet":
        """Return the union with `newer`, whose labels replace older ones unless they are blank."""
        entries = {entry.key: entry for entry in self.entries}
        for entry in newer:
            entries[entry.key] = entries[entry.key].update_with(entry) if entry.key in entries else entry
        # The order of a file's rows must not matter.
        merged = replace(self, entries=[entries[key] for key in sorted(entries)])
        if len(merged.labelled) > MAX_LABELS or len(merged.classes.names) > MAX_CLASSES:
            raise InputError(
                f"Labels are limited to {MAX_LABELS:,} images and {MAX_CLASSES:,} classes, and there are "
                f"{len(merged.labelled):,} and {len(merged.classes.names):,}. Give those images as another --source."
            )
        return merged

    def add_descriptors(self, samples: Sequence[Sample], threads: int) -> "AnnotationSet":
        """Return a copy that stores the thumbnail descriptors of the labelled `samples`."""
        found = zip(samples, get_thumbnail_descriptors(samples, threads).read().astype("<f2"), strict=True)
        texts = {sample.fingerprint: b64encode(row.tobytes()).decode() for sample, row in found}
        entries = [e.model_copy(update={"outline": e.outline or texts.get(e.key, "")}) for e in self.entries]
        return replace(self, entries=entries)

    def add_near_duplicates(self, domain: Dataset, threads: int) -> "AnnotationSet":
        """Return a copy with the near duplicates in `domain`, which must hold each image without a descriptor."""
        if not self.labelled:
            return self
        entries = self.add_descriptors(self.find_samples(domain), threads).entries
        known = np.stack([np.frombuffer(b64decode(e.outline), "<f2") for e in entries if e.label is not None])
        samples = deduplicate([*domain.samples, *(domain.test or ())])
        indices = find_duplicates_of(known, get_thumbnail_descriptors(samples, threads))
        duplicates = {samples[i].fingerprint for i in indices}
        return replace(self, entries=entries, near_duplicates=self.near_duplicates | duplicates)

    def filter_unannotated(self, samples: Iterable[Sample]) -> list[Sample]:
        return [sample for sample in samples if sample.fingerprint not in self.excluded_keys]

    def find_samples(self, domain: Dataset) -> list[Sample]:
        """Return one sample for each labelled image in `domain`, in the order of `labelled`."""
        by_key = {sample.fingerprint: sample for sample in (*domain.samples, *(domain.test or ()))}
        return [by_key[entry.key] for entry in self.labelled if entry.key in by_key]

    def exclude_from_evaluation(self, domain: Dataset) -> Dataset:
        """Return `domain` without the labelled images and their near duplicates in its evaluation split."""
        return replace(domain, test=self.filter_unannotated(domain.eval_samples)) if self.labelled else domain

    def get_unannotated_mask(self, fingerprints: np.ndarray) -> np.ndarray:
        return np.array([row.tobytes() not in self.excluded_keys for row in fingerprints], bool)
