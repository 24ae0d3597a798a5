import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fdd_cli.data import cache

ROWS = np.arange(1, 61, dtype=np.float32).reshape(20, 3) / 7


def read_table_rows(name, count=20):
    """Return the first `count` rows of the table `name`, and the indices of those that were computed."""
    computed = []

    def compute(indices, _):
        computed.extend(indices)
        return [ROWS[indices]]

    keys = [cache.compute_digest(bytes([i])) for i in range(count)]
    return cache.get_or_compute([cache.CacheTable(name, (3,), np.float32)], keys, compute, "", 4).read(), computed


def test_partial_write_is_discarded():
    def read_rows(*numbers):
        keys = [bytes([number] * 16) for number in numbers]
        compute = lambda positions, _: [np.array([[numbers[i]] * 3 for i in positions])]  # noqa: E731
        return (
            cache.get_or_compute([cache.CacheTable("torn", (3,), np.float32)], keys, compute, "", 2)
            .read()[:, 0]
            .tolist()
        )

    assert read_rows(1, 2, 3) == [1, 2, 3]
    for file, extra_bytes in zip(
        cache.get_table_files(cache.CacheTable("torn", (3,), np.float32).stem), (5, 29), strict=True
    ):
        file.write_bytes(file.read_bytes() + b"\x04" * extra_bytes)
    assert read_rows(4, 2, 5) == [4, 2, 5]
    assert read_rows(5, 4, 1) == [5, 4, 1]


@given(st.integers(0, 1), st.integers(0, 239), st.integers(1, 40))
def test_only_corrupted_rows_are_recomputed(file_index, start, length):
    read_table_rows("zeroed")
    files = cache.get_table_files(cache.CacheTable("zeroed", (3,), np.float32).stem)
    with files[file_index].open("rb+") as file:
        file.seek(start)
        file.write(bytes(length))
    rows, computed = read_table_rows("zeroed")
    assert np.array_equal(rows, ROWS)
    assert len(computed) <= 5
    assert read_table_rows("zeroed")[1] == []
    for file in files:
        file.unlink()


def test_complete_table_is_read_without_its_lock(monkeypatch):
    read_table_rows("warm")
    monkeypatch.setattr(cache, "lock_table", lambda _: pytest.fail("a reader acquired the lock"))
    rows, computed = read_table_rows("warm", 7)
    assert np.array_equal(rows, ROWS[:7])
    assert computed == []
