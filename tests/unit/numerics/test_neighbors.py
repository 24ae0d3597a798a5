import numpy as np
import pytest
import torch
from sklearn.neighbors import NearestNeighbors

from fdd_cli.config.components import GraphConfig
from fdd_cli.numerics.neighbors import KnnGraph, find_nearest
from tests.support.features import CPU, make_correlated_features


def test_smoothing_corrects_an_isolated_error_and_preserves_a_small_class():
    torch.manual_seed(0)
    labels = torch.tensor([0] * 30 + [1] * 30 + [2] * 2)
    graph = KnnGraph(torch.eye(16)[labels] + 0.05 * torch.randn(62, 16), GraphConfig(), CPU)
    probabilities = torch.eye(3)[labels]
    probabilities[0] = torch.tensor([0.3, 0.7, 0.0])
    assert torch.equal(graph.refine_probabilities(probabilities).argmax(1), labels)


def test_graph_has_the_mutual_cosine_neighbors_of_scikit_learn():
    features, _ = make_correlated_features()
    config = GraphConfig()
    graph = KnnGraph(features, config, CPU)
    search = NearestNeighbors(n_neighbors=config.neighbours, metric="cosine").fit(features - features.mean(0))
    is_neighbor = search.kneighbors_graph().toarray() > 0
    weights = torch.zeros(is_neighbor.shape).scatter_add_(1, graph.indices, graph.weights).numpy()
    np.testing.assert_array_equal(weights > 0, (is_neighbor & is_neighbor.T) | np.eye(len(features), dtype=bool))
    np.testing.assert_allclose(weights.sum(1), 1, atol=1e-5)


@pytest.mark.parametrize("is_self_search", [False, True])
def test_nearest_neighbors_match_scikit_learn(is_self_search):
    points, queries = (torch.nn.functional.normalize(make_correlated_features(seed=seed)[0]) for seed in (0, 1))
    search = NearestNeighbors(n_neighbors=5, metric="cosine").fit(points)
    distances, expected = search.kneighbors(None if is_self_search else queries)
    similarities, actual = find_nearest(points, None, 5) if is_self_search else find_nearest(queries, points, 5)
    np.testing.assert_array_equal(actual, expected)
    np.testing.assert_allclose(similarities, 1 - distances, atol=1e-5)
