"""The fingerprint of each target path when a run was created, for labels files that have no `image_id` column."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from unicodedata import normalize

import numpy as np

from fdd_cli.data.cache import KEY_BYTES, compute_digest
from fdd_cli.data.dataset import Dataset, Sample
from fdd_cli.utils.files import encode_utf8

_RECORD_KEY = "path_index"
_UNKNOWN_FINGERPRINT = bytes(KEY_BYTES)


def normalize_path(path: str) -> str:
    return normalize("NFC", path.replace("\\", "/"))


def _hash_path(path: str) -> bytes:
    return compute_digest(encode_utf8(normalize_path(path)))


@dataclass(frozen=True)
class PathIndex:
    #: From the hash of a path to a fingerprint.
    fingerprints: Mapping[bytes, bytes] = field(default_factory=dict)

    def get_fingerprint(self, path: str) -> bytes | None:
        return self.fingerprints.get(_hash_path(path))

    def update_for(self, samples: Sequence[Sample]) -> "PathIndex":
        """Return the index of `samples`, which keeps the former paths of their images."""
        present = {sample.fingerprint for sample in samples}
        former = {path_hash: key for path_hash, key in self.fingerprints.items() if key in present}
        return PathIndex(former | {_hash_path(sample.path): sample.fingerprint for sample in samples})

    def to_record(self) -> dict[str, np.ndarray]:
        content = b"".join(path_hash + key for path_hash, key in self.fingerprints.items())
        return {_RECORD_KEY: np.frombuffer(content, np.uint8).reshape(-1, 2, KEY_BYTES)}

    @classmethod
    def from_record(cls, record: Mapping[str, np.ndarray], references: Sequence[str], target: Dataset) -> "PathIndex":
        """Read a run's index. `references` name the run's target, and `target` is that domain or its replacement."""
        if _RECORD_KEY in record:
            return cls({path_hash.tobytes(): key.tobytes() for path_hash, key in record[_RECORD_KEY]})
        recorded = {row.tobytes() for row in record["target"]}
        return cls({_hash_path(path): key for path, key in _infer_paths(recorded, references, target)})


def _infer_paths(recorded: set[bytes], references: Sequence[str], target: Dataset) -> Iterable[tuple[str, bytes]]:
    """Yield (path, fingerprint) for a run that recorded its target's fingerprints without their paths."""
    if target.reference == " + ".join(references):
        # If images were removed, any new image may have overwritten one of them.
        if recorded - {sample.fingerprint for sample in target.samples}:
            yield from ((s.path, _UNKNOWN_FINGERPRINT) for s in target.samples if s.fingerprint not in recorded)
    elif len(references) == 1:
        for sample in target.samples:
            if sample.fingerprint in recorded and sample.path.startswith(target.reference + os.sep):
                yield references[0] + sample.path.removeprefix(target.reference), sample.fingerprint
