"""Detect drift between a run's target and a new batch of images."""

from torch import Tensor

from fdd_cli.evaluation.two_sample import MILD_SHIFT_DISTANCE, energy_distance
from fdd_cli.schemas.theory import Drift

MIN_IMAGE_COUNT = 5
_SIGNIFICANCE_LEVEL = 0.01


def detect_drift(target: Tensor, batch: Tensor) -> Drift | None:
    """Test the features `batch` (M, D) for drift from `target` (N, D). Return None if either has too few rows.

    A large batch makes any shift significant, so the distance must also exceed MILD_SHIFT_DISTANCE.
    """
    if min(len(target), len(batch)) < MIN_IMAGE_COUNT:
        return None
    distance, p_value = energy_distance(target, batch)
    return Drift(
        has_drifted=p_value <= _SIGNIFICANCE_LEVEL and distance > MILD_SHIFT_DISTANCE,
        distance=distance,
        p_value=p_value,
    )
