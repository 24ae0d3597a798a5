"""Synthetic features with a Gaussian distribution for each class."""

import torch

from fdd_cli.config.run_spec import RunSpec
from fdd_cli.models.heads import standardize
from fdd_cli.runtime.device import DeviceContext

SPEC, WIDTH = RunSpec(estimate_mix=True), 32
CPU = DeviceContext(torch.device("cpu"), torch.float32, 1)
AXES = torch.eye(WIDTH)


def make_features(counts, shift=0, seed=0):
    """Return standardized features (N, WIDTH) and labels (N,) of 3 Gaussian classes with sizes `counts`.

    The last dimension has a large mean, as real features do, so `shift` barely changes the scale.
    """
    labels = torch.arange(3).repeat_interleave(torch.tensor(counts))
    noise = torch.randn(len(labels), WIDTH, generator=torch.Generator().manual_seed(seed))
    return standardize(5 * AXES[labels] + 100 * AXES[-1] + noise + shift, [WIDTH]), labels


def make_correlated_features(counts=(120, 60, 30), width=6, seed=0):
    """Return features (N, width) and labels (N,) of overlapping classes with a shared, non-diagonal covariance."""
    generator = torch.Generator().manual_seed(seed)
    labels = torch.arange(len(counts)).repeat_interleave(torch.tensor(counts))
    means, mixing = torch.randn(len(counts), width, generator=generator), torch.randn(width, width, generator=generator)
    noise = torch.randn(len(labels), width, generator=generator) @ (torch.eye(width) + 0.3 * mixing)
    return 0.7 * means[labels] + noise + 1, labels
