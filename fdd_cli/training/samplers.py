"""Samplers: one domain's inputs, the rule that draws them, and their transforms."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from torch import Tensor, nn

from fdd_cli.data.cache import ArrayView


class SampledIndices(NamedTuple):
    """The N rows of one segment of training."""

    indices: np.ndarray
    #: Class indices (N,), or pseudo-label probabilities (N, K).
    labels: Tensor | None = None
    #: The domain's estimated class prior (K,).
    class_prior: Tensor | None = None


@dataclass(frozen=True)
class Sampler:
    name: str
    rows: ArrayView
    #: Takes the number of rows to draw, a random generator, and the segment's first step.
    draw: Callable[[int, np.random.Generator, int], SampledIndices]
    #: Takes float images and the output size. If it is None, images are center-cropped.
    augmentation: Callable[[Tensor, int], Tensor] | None = None
    #: A fixed map of this domain's features, between the backbone and the head.
    alignment: nn.Module = field(default_factory=nn.Identity)
    #: Tensors that `draw` updates in place, which checkpoints store.
    state: dict[str, Tensor] = field(default_factory=dict)


def sample_proportionally(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` indices in random order, by systematic resampling with `weights` (N,).

    With equal weights this is a shuffled pass over the data, repeated or truncated to `count`.
    """
    order = rng.permutation(len(weights))
    cumulative = np.cumsum(weights[order], dtype=np.float64)
    offsets = (np.arange(count) + rng.random()) * (cumulative[-1] / count)
    return rng.permutation(order[np.searchsorted(cumulative, offsets, side="right").clip(max=len(order) - 1)])
