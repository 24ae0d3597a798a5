import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from fdd_cli.training.samplers import sample_proportionally


@given(st.lists(st.integers(0, 9), min_size=1, max_size=30).filter(any), st.integers(1, 200))
def test_sample_counts_are_within_one_of_their_expectation(weights, count):
    weights = np.array(weights, dtype=float)
    counts = np.bincount(sample_proportionally(weights, count, np.random.default_rng(0)), minlength=len(weights))
    assert np.abs(counts - count * weights / weights.sum()).max() < 1
