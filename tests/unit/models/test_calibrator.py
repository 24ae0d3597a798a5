import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st

from fdd_cli.models.calibrator import _replace_maximum


@given(st.integers(0, 10**6), st.integers(2, 40))
def test_calibration_preserves_the_predicted_class(seed, class_count):
    generator = torch.Generator().manual_seed(seed)
    before = (10 * torch.randn(50, class_count, generator=generator)).softmax(1)
    confidence = torch.rand(50, 1, generator=generator)
    after = _replace_maximum(before, confidence)
    assert torch.equal(after.argmax(1), before.argmax(1))
    assert after.min() >= 0
    np.testing.assert_allclose(after.sum(1), 1, atol=1e-5)
    np.testing.assert_allclose(after.amax(1), confidence[:, 0].clamp(min=1 / class_count), atol=2e-3)
