"""`fdd estimate-divergence`."""

from pathlib import Path

import pytest

from tests.support.cli import run_fdd, run_train
from tests.support.datasets import list_pngs, make_dataset

LENET_ARGS = ("--backbone", "lenet", "--image-size", 20, "--device", "cpu")


def test_pairwise_matrix_and_drift_exit_status(source, target):
    same = make_dataset(Path("same"), 40, seed=5)
    report = run_fdd("estimate-divergence", source, same, target, *LENET_ARGS, "--fail-above", 1, "--json").parse_json(
        status=3
    )
    assert report["matrix"][0][1] < 0.1
    assert report["matrix"][0][2] > 1
    assert report["p_value"] < 0.01
    assert "No shift" in run_fdd("estimate-divergence", source, same, *LENET_ARGS, "--fail-above", 1).assert_ok().stdout


@pytest.mark.parametrize("with_run", [False, True])
def test_discrepancies_are_reported(source, target, run, with_run):
    args = ("estimate-divergence", source, target, *(("--run", run) if with_run else LENET_ARGS))
    discrepancies = run_fdd(*args, "--div", "hellinger", "--radius", 0.2, "--json").parse_json()["discrepancies"]
    assert discrepancies["f-dd"]["value"] >= discrepancies["localized-f-dd"]["value"] >= 0
    assert discrepancies["h-delta-h"]["value"] > 0.3
    assert discrepancies["acuna"]["reason"]


@pytest.mark.parametrize("seed", range(3))
def test_saturated_estimate_fails_any_threshold(seed):
    a, b = make_dataset(Path("a"), 6, seed), make_dataset(Path("b"), 6, seed + 9, shift=50)
    assert (
        run_fdd("estimate-divergence", a, b, *LENET_ARGS, "--fail-above", 5, "--json").parse_json(status=3)["estimate"]
        < 5
    )
    # The squared Hellinger distance is at most 2.
    run_fdd("estimate-divergence", a, b, *LENET_ARGS, "--div", "hellinger", "--fail-above", 5).assert_ok()


def test_localization_radius_uses_the_held_out_source_error():
    target = make_dataset(Path("target"), 30, seed=1, classes=["a"])
    noise = Path("noise")
    for i, file in enumerate(list_pngs(make_dataset(Path("one"), 80, classes=["a"]))):
        (noise / "xy"[i % 2]).mkdir(parents=True, exist_ok=True)
        file.rename(noise / "xy"[i % 2] / file.name)
    trained = run_train(
        noise, target, "--method", "source-only", "--steps", 30, "--holdout", 0.4, "--json"
    ).parse_json()
    report = run_fdd("estimate-divergence", noise, target, "--run", "run", "--json").parse_json()
    assert report["radius"] == pytest.approx(1 - trained["source"]["accuracy"] + 0.05)


def test_too_few_images_are_rejected_with_the_minimum_count(source):
    small_target = make_dataset(Path("small"), 3)
    run_fdd("estimate-divergence", source, small_target, *LENET_ARGS).assert_error("at least 15")
