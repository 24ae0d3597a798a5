from hypothesis import given
from hypothesis import strategies as st

from fdd_cli.data.annotations.selection import find_labelled_prefix


@given(st.sets(st.integers(1, 40)))
def test_labelled_prefix_is_the_longest_nearly_complete_one(ranks):
    lengths = [length for length in range(41) if sum(rank <= length for rank in ranks) >= 0.75 * length]
    expected = [bytes([rank]) for rank in sorted(ranks) if rank <= max(lengths)]
    keys = {bytes([rank]): rank for rank in ranks}
    is_gapless = max(ranks, default=0) == len(ranks)
    assert find_labelled_prefix(keys, {key: key.hex() for key in keys}) == expected
    assert find_labelled_prefix(keys, dict.fromkeys(keys, "one class")) == (expected if is_gapless else [])
