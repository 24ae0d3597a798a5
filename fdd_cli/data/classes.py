"""The source's classes, and the matching of other datasets' labels to them by name."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from fdd_cli.data.dataset import Dataset, Sample
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.progress import log_info
from fdd_cli.utils.text import format_list

MAX_CLASSES = 25_000
UNLABELLED, UNKNOWN = -1, -2


def normalize_class_name(name: str) -> str:
    """Return a key that ignores case, Unicode form, and spaces, hyphens and underscores between words."""
    folded = unicodedata.normalize("NFKC", name).casefold().strip()
    if _is_integer(folded):
        return str(int(folded))
    # Keep a separator between digits, so that `1-12` and `11-2` remain distinct, and one at either end, which is a
    # sign.
    folded = re.sub(r"(?<=\d)[\s_‐-―-]+(?=\d)", "\0", folded)
    return re.sub(r"(?<=[^\s_‐-―-])[\s_‐-―-]+(?=[^\s_‐-―-])", "", folded) or name


def _is_integer(name: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d{1,100}", name, re.ASCII))


class NameMatcher:
    """Looks up a name among known names: exactly, then case-insensitively, then by `normalize_class_name`."""

    _NORMALIZERS = (
        lambda name: unicodedata.normalize("NFC", name),
        lambda name: unicodedata.normalize("NFC", name).casefold(),
        normalize_class_name,
    )

    def __init__(self, names: Iterable[str]) -> None:
        self._names_by_key: dict[tuple[int, str], list[str]] = {}
        for name in names:
            for i, normalize in enumerate(self._NORMALIZERS):
                self._names_by_key.setdefault((i, normalize(name)), []).append(name)

    def find_all(self, name: str) -> list[str]:
        """Return the known names that match `name` under the strictest normalization that matches any."""
        keys = enumerate(normalize(name) for normalize in self._NORMALIZERS)
        return next(filter(None, map(self._names_by_key.get, keys)), [])

    def find(self, name: str) -> str | None:
        """Return the known name that equals or uniquely matches `name`, or None."""
        matches = self.find_all(name)
        return name if name in matches else matches[0] if len(matches) == 1 else None


def unify_spellings(groups: Iterable[Iterable[str]]) -> list[dict[str, str]]:
    """Map each group's names to their first spelling in any group. Names distinct within a group stay distinct."""
    known: set[str] = set()
    spellings = []
    for group in groups:
        # Two Unicode forms of a word look identical, so they are never distinct classes.
        forms: dict[str, str] = {}
        canonical = {name: forms.setdefault(unicodedata.normalize("NFC", name), name) for name in sorted(set(group))}
        matcher = NameMatcher(known)
        matched = {name: matcher.find(name) or name for name in forms.values()}
        counts = Counter(matched.values())
        spellings.append({name: matched[key] if counts[matched[key]] == 1 else key for name, key in canonical.items()})
        known.update(spellings[-1].values())
    return spellings


@dataclass(frozen=True)
class Labels:
    """Class indices of shape (N,), with UNLABELLED for no label and UNKNOWN for a class that the source lacks."""

    indices: np.ndarray
    unknown: dict[str, int]


@dataclass(frozen=True)
class Classes:
    """The class names of the source, in the order of the model's outputs."""

    names: list[str]
    #: The class name of each integer label, for list files whose labels are indices.
    numbering: dict[str, str]

    @classmethod
    def from_datasets(cls, sources: Sequence[Dataset]) -> "Classes":
        named = [domain for domain in sources if not domain.numbered] or sources
        groups = ({sample.label for sample in domain.samples if sample.label is not None} for domain in named)
        spellings = {name for group in unify_spellings(groups) for name in group.values()}
        references = ", ".join(domain.reference for domain in sources)
        if len(spellings) < 2:
            raise InputError(
                f"The source needs labels of at least 2 classes, and {references} has {len(spellings)}. "
                "Put its images in one subdirectory per class, or give a list of paths and labels."
            )
        if len(spellings) > MAX_CLASSES:
            raise InputError(
                f"{references} has {len(spellings):,} classes, and the limit is {MAX_CLASSES:,}. "
                "Check that its directories or labels name classes, not single images."
            )
        if all(map(_is_integer, spellings)):
            names = sorted(spellings, key=lambda name: (int(name), name))
            keys = Counter(map(normalize_class_name, names))
            return cls(
                names,
                named[0].numbering or {normalize_class_name(n): n for n in names if keys[normalize_class_name(n)] == 1},
            )
        # Integer labels follow the source's list file, or else the order of torchvision's ImageFolder.
        numbering = named[0].numbering or {str(i): name for i, name in enumerate(sorted(spellings))}
        return cls(sorted(spellings, key=lambda name: (normalize_class_name(name), name)), numbering)

    @cached_property
    def _matcher(self) -> NameMatcher:
        return NameMatcher(self.names)

    @cached_property
    def unknown_label(self) -> str:
        """The label of an image of no known class: `none`, in parentheses if that matches a class name."""
        name = "none"
        while self._matcher.find_all(name):
            name = f"({name})"
        return name

    def find(self, label: str, numbered: bool = False) -> str | None:
        """Return the class that `label` uniquely matches, or None. With `numbered`, `label` is a class index."""
        return self._matcher.find(self.numbering.get(normalize_class_name(label), label) if numbered else label)

    def match(self, domain: Dataset, samples: Sequence[Sample]) -> Labels:
        """Convert the labels of `samples`, which belong to `domain`, to class indices, and log unmatched labels."""
        index_by_name: dict[str | None, int] = {name: i for i, name in enumerate(self.names)}
        counts = Counter(sample.label for sample in samples if sample.label is not None)
        numbering = self.numbering if domain.numbered else {}
        index_by_label = {label: index_by_name.get(self.find(label, domain.numbered), UNKNOWN) for label in counts}
        for label in sorted(label for label in counts if index_by_label[label] == UNKNOWN):
            if matches := self._matcher.find_all(label):
                log_info(f"{domain.reference}: '{label}' could be {' or '.join(matches)}. Rename it to evaluate it.")
        if any(
            normalize_class_name(numbering.get(normalize_class_name(label), label)) != normalize_class_name(label)
            for label in counts
        ):
            examples = format_list((f"{number} = {numbering[number]}" for number in sorted(numbering, key=int)), 3)
            log_info(f"{domain.reference}: its labels index the source's classes ({examples}).")
        unknown = {label: counts[label] for label in sorted(counts) if index_by_label[label] == UNKNOWN}
        if unknown and len(unknown) == len(counts):
            log_info(f"{domain.reference}: no label ({format_list(unknown)}) is a source class, so it is unlabelled.")
            return Labels(np.full(len(samples), UNLABELLED), {})
        if unknown:
            log_info(f"{domain.reference}: unknown classes, which are evaluated separately: {format_list(unknown)}.")
        indices = [UNLABELLED if sample.label is None else index_by_label[sample.label] for sample in samples]
        return Labels(np.array(indices, dtype=np.int64), unknown)
