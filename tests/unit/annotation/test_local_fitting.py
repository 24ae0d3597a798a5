import torch
from hypothesis import given
from hypothesis import strategies as st

from fdd_cli.annotation.embedding import WhitenedEmbedding
from fdd_cli.annotation.local_fitting import fit_local_correction
from fdd_cli.models.heads import standardize


@given(st.integers(0, 10**6), st.integers(1, 60), st.integers(3, 32))
def test_each_label_affects_at_most_one_percent_of_the_target(seed, label_count, width):
    generator = torch.Generator().manual_seed(seed)
    features = torch.randn(600, width, generator=generator)
    directions = torch.nn.functional.normalize(standardize(features, [width]))
    embedding = WhitenedEmbedding(torch.zeros(width), torch.eye(width), directions, directions)
    probabilities = torch.randn(600, 3, generator=generator).softmax(1)
    indices, labels = torch.arange(label_count), torch.randint(3, (label_count,), generator=generator)
    correction = fit_local_correction(embedding, probabilities, indices, labels, labels < 0, [width], 3)
    # In few dimensions, some images are within the minimum radius of each other.
    neighbour_count = (1 - directions @ directions[indices].T < 1e-3).sum(0).clamp(min=7).sum()
    corrected, unknown_weight = correction(features, probabilities)
    assert ((corrected - probabilities).abs().amax(1) > 1e-3).sum() <= neighbour_count
    assert not unknown_weight.any()
    torch.testing.assert_close(corrected.sum(1), torch.ones(600))
