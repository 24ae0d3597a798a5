import pytest

from fdd_cli.reporting.sweep_results import SweepRun, tabulate


def test_mean_includes_only_seeds_with_every_task():
    accuracies = {("a", 0): 0.5, ("b", 0): 0.7, ("a", 1): 0.7, ("b", 1): 0.9, ("a", 2): 1.0, ("b", 2): None}
    runs = [
        SweepRun(task=task, method="m", seed=seed, run="", accuracy=value) for (task, seed), value in accuracies.items()
    ]
    mean = tabulate(runs, {})["m"]["mean"].accuracy
    assert (mean.mean, mean.standard_error, mean.seeds) == pytest.approx((0.7, 0.1, 2))
