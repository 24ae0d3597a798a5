"""Images as features or pixels, and the domains of an adaptation task."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from fdd_cli.data.cache import ArrayView
from fdd_cli.data.split import find_unique_indices
from fdd_cli.features.inference import compute_features
from fdd_cli.models.backbones.backbone import Backbone
from fdd_cli.models.heads import standardize
from fdd_cli.numerics.statistics import select_across_classes
from fdd_cli.runtime.device import DeviceContext

#: A run stores the features of this many images of a domain, or of a few for each class if there are very many.
SAMPLE_SIZE, _MIN_PER_CLASS, _MAX_SAMPLE_SIZE = 5000, 8, 50_000


def sample_across_classes(labels: np.ndarray, class_count: int) -> np.ndarray:
    """Return the sorted indices of a bounded sample, in which small classes are complete before large ones are."""
    max_count = min(max(SAMPLE_SIZE, _MIN_PER_CLASS * class_count), _MAX_SAMPLE_SIZE)
    return np.sort(select_across_classes(torch.from_numpy(labels), max_count).numpy())


@dataclass(frozen=True)
class FeatureSet:
    """N images of one domain, identified by their content hashes. Features and pixels are read lazily."""

    #: Shape (N, D), by the name of the backbone that extracted them.
    features: Mapping[str, ArrayView]
    fingerprints: np.ndarray
    #: Class indices (N,). Only source images and annotated images have them.
    labels: Tensor | None = None
    #: The input of backbones that are not in `features`.
    pixels: ArrayView | None = None

    @classmethod
    def from_features(
        cls, features: Mapping[str, Tensor], fingerprints: np.ndarray, labels: Tensor | None = None
    ) -> "FeatureSet":
        return cls({name: ArrayView.from_array(rows.numpy()) for name, rows in features.items()}, fingerprints, labels)

    def __len__(self) -> int:
        return len(self.fingerprints)

    @property
    def required_labels(self) -> Tensor:
        assert self.labels is not None
        return self.labels

    @cached_property
    def indices(self) -> dict[bytes, int]:
        """The first row of each fingerprint."""
        return {row.tobytes(): index for index, row in reversed(list(enumerate(self.fingerprints)))}

    def read(self, backbone_name: str) -> Tensor:
        return torch.from_numpy(self.features[backbone_name].read())

    def read_standardized(self, backbone: Backbone) -> Tensor:
        return standardize(self.read(backbone.name), backbone.widths)

    def get_inputs(self, backbone: Backbone) -> ArrayView:
        """Return the features of `backbone` if they are known, and otherwise the pixels."""
        inputs = self.features.get(backbone.name, self.pixels)
        assert inputs is not None
        return inputs

    def add_backbone(self, backbone: Backbone, device_context: DeviceContext) -> "FeatureSet":
        """Return the set with the features of `backbone`, which must have finished training."""
        if backbone.name in self.features:
            return self
        features = ArrayView.from_array(compute_features(backbone, self.get_inputs(backbone), device_context).numpy())
        return replace(self, features={**self.features, backbone.name: features})

    def subset(self, selection: np.ndarray | Sequence[int] | slice) -> "FeatureSet":
        rows = np.arange(len(self))[selection]
        features = {name: view.subset(rows) for name, view in self.features.items()}
        labels = None if self.labels is None else self.labels[rows]
        return FeatureSet(features, self.fingerprints[rows], labels, self.pixels and self.pixels.subset(rows))

    def deduplicate(self) -> "FeatureSet":
        return self.subset(find_unique_indices(self.fingerprints))

    def select_fingerprints(self, fingerprints: Iterable[bytes]) -> "FeatureSet":
        return self.subset(np.array([self.indices[key] for key in fingerprints], np.int64))

    def concatenate(self, other: "FeatureSet") -> "FeatureSet":
        """Append `other`. The result has this set's backbones, no pixels, and labels if both sets have them."""
        features = {name: torch.cat([self.read(name), other.read(name)]) for name in self.features}
        labels = None if self.labels is None or other.labels is None else torch.cat([self.labels, other.labels])
        return self.from_features(features, np.concatenate([self.fingerprints, other.fingerprints]), labels)


@dataclass(frozen=True)
class AdaptationData:
    """Everything that fitting reads. It has no field for the target's evaluation labels."""

    #: The training split of the source.
    source: FeatureSet
    validation: FeatureSet
    target: FeatureSet
    #: The class prior (K,) of the whole training split, which a sample does not preserve.
    source_prior: Tensor

    @classmethod
    def from_split(
        cls, source: FeatureSet, is_validation: np.ndarray, target: FeatureSet, class_count: int
    ) -> "AdaptationData":
        train = source.subset(~is_validation)
        prior = train.required_labels.bincount(minlength=class_count).clamp(min=1).double() / len(train)
        return cls(train, source.subset(is_validation), target, prior.float())

    def map(self, function: Callable[[FeatureSet], FeatureSet]) -> "AdaptationData":
        return AdaptationData(*map(function, (self.source, self.validation, self.target)), self.source_prior)  # type: ignore[call-arg,arg-type]

    def draw_sample(self) -> "AdaptationData":
        """Return the bounded sample of distinct images that a run stores."""
        data = self.map(FeatureSet.deduplicate)
        source = data.source.subset(sample_across_classes(data.source.required_labels.numpy(), len(self.source_prior)))
        # Images are sorted by content hash, so a prefix is a random sample.
        return replace(data, source=source, target=data.target.subset(slice(SAMPLE_SIZE)))
