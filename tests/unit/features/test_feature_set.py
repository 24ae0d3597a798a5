import numpy as np

from fdd_cli.features.feature_set import sample_across_classes


def test_stratified_sample_keeps_every_image_of_a_small_class():
    labels = np.random.default_rng(0).permutation([0] * 9000 + [1] * 7)
    assert np.bincount(labels[sample_across_classes(labels, 2)]).tolist() == [4993, 7]
