"""The acquisition function that selects images to label."""

import torch
from torch import Tensor

from fdd_cli.config.components import AnnotationConfig
from fdd_cli.models.label_correction import rbf_kernel

#: The variance is measured on a random subset of the images, of this fraction and at most this size.
_REFERENCE_FRACTION, _MAX_REFERENCE_COUNT = 0.85, 1024


def select_by_variance_reduction(
    points: Tensor, pool_size: int, count: int, seed: int, config: AnnotationConfig
) -> list[int]:
    """Greedily select the `count` indices whose labels most reduce a Gaussian process's variance (Cohn's ALC).

    The first `pool_size` of the unit vectors `points` (N, D) are unlabelled, and the rest are labelled. The result for
    a larger `count` extends the result for a smaller one.
    """
    order = torch.randperm(pool_size, generator=torch.Generator().manual_seed(seed))
    references = order[: min(_MAX_REFERENCE_COUNT, max(1, int(_REFERENCE_FRACTION * pool_size)))]
    pool, labelled, gamma, noise = points[:pool_size], points[pool_size:], config.pick_sharpness, config.label_noise
    # The posterior covariance is the kernel minus factors.T @ factors, which gains a row with each label.
    cholesky = torch.linalg.cholesky(rbf_kernel(labelled, labelled, gamma) + noise * torch.eye(len(labelled)))
    initial = torch.linalg.solve_triangular(cholesky, rbf_kernel(labelled, pool, gamma), upper=False)
    factors = torch.cat([initial, torch.zeros(min(count, pool_size), pool_size)])
    covariance = rbf_kernel(pool, pool[references], gamma) - initial.T @ initial[:, references]
    variance = 1 - initial.square().sum(0)
    queries: list[int] = []
    for row in range(len(initial), len(factors)):
        gain = covariance.norm(dim=1).square() / (variance + noise)
        gain[queries] = -1
        best = int(gain.argmax())
        column = rbf_kernel(pool[best : best + 1], pool, gamma)[0] - factors[:row, best] @ factors[:row]
        factors[row] = column / (variance[best] + noise).sqrt()
        covariance.addr_(factors[row], factors[row, references], alpha=-1)
        variance -= factors[row].square()
        queries.append(best)
    return queries
