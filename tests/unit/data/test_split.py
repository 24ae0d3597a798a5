import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fdd_cli.data.dataset import Sample
from fdd_cli.data.near_duplicates import DuplicatePairs
from fdd_cli.data.split import split_validation


@given(st.lists(st.integers(0, 40), min_size=1, max_size=200), st.floats(0, 0.5), st.integers(0, 9))
def test_validation_split_shares_no_duplicate_and_leaves_every_class_in_training(image_ids, fraction, seed):
    image_ids = np.array(image_ids)
    is_held_out = split_validation(
        [Sample("", None, fingerprint=bytes([p] * 16)) for p in image_ids], image_ids % 5, fraction, seed
    )
    assert not set(image_ids[is_held_out]) & set(image_ids[~is_held_out])
    assert set(image_ids[~is_held_out] % 5) == set(image_ids % 5)


@pytest.mark.parametrize(
    ("class_count", "chain_length"), [(2, 300), (2, 150), (2, 30), (5, 60), (50, 12), (100, 6), (20, 3)]
)
def test_chains_of_near_duplicates_keep_the_validation_split_near_its_size(class_count, chain_length):
    indices = np.arange(600)
    starts = indices[indices % chain_length < chain_length - 1]
    links = DuplicatePairs(np.stack([starts, starts + 1], 1), np.zeros(len(starts)))
    labels = indices // (600 // class_count)
    is_held_out = split_validation(
        [Sample("", None, fingerprint=i.to_bytes(16)) for i in range(600)], labels, 0.1, 0, links
    )
    assert 40 <= is_held_out.sum() <= 80
    assert len(set(labels[~is_held_out])) == class_count
    if chain_length <= 600 / class_count / 2 and chain_length <= 60:
        assert not set(indices[is_held_out] // chain_length) & set(indices[~is_held_out] // chain_length)
