import numpy as np
import torch

from fdd_cli.data import near_duplicates
from fdd_cli.data.cache import ArrayView
from fdd_cli.data.near_duplicates import get_unique_mask


def test_near_duplicates_are_removed():
    features = torch.randn(600, 30, generator=torch.Generator().manual_seed(0))
    assert get_unique_mask(torch.cat([features, features[:9] + 0.01]).numpy()).tolist() == [True] * 600 + [False] * 9


def test_approximate_search_finds_pairs_and_a_large_group():
    rng = np.random.default_rng(0)
    # All rows share a large mean, as in a dataset of visually similar images.
    rows = 20 * rng.normal(size=48) + rng.normal(size=(5000, 48))
    duplicates, burst = rows[:200] + 0.1 * rng.normal(size=(200, 48)), rows[200] + 0.05 * rng.normal(size=(300, 48))
    groups = near_duplicates.find_feature_duplicates(
        ArrayView.from_array(np.vstack([rows, duplicates, burst]).astype(np.float32))
    ).find_groups(5500)
    assert groups[:5000].tolist() == list(range(5000))
    assert np.mean(groups[5000:5200] == np.arange(200)) >= 0.99
    assert set(groups[5200:]) == {200}
