import torch

from fdd_cli.annotation.acquisition import select_by_variance_reduction
from fdd_cli.config.components import AnnotationConfig


def test_queries_cover_all_clusters_and_avoid_labelled_ones():
    generator = torch.Generator().manual_seed(0)
    clusters = torch.arange(200) % 5
    points = torch.nn.functional.normalize(torch.eye(16)[clusters] + 0.05 * torch.randn(200, 16, generator=generator))
    config = AnnotationConfig()
    assert sorted(clusters[select_by_variance_reduction(points, 200, 5, 0, config)].tolist()) == [0, 1, 2, 3, 4]
    assert select_by_variance_reduction(points, 200, 9, 0, config)[:5] == select_by_variance_reduction(
        points, 200, 5, 0, config
    )
    assert sorted(clusters[select_by_variance_reduction(points, 197, 2, 0, config)].tolist()) == [0, 1]
    assert sorted(select_by_variance_reduction(points[:3], 3, 10, 0, config)) == [0, 1, 2]
