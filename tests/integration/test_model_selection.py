"""The candidates that a run trains, and the one that it selects."""

import json
from pathlib import Path

import pytest
import torch
from torch.nn.utils import parameters_to_vector

from tests.support.cli import FROZEN_ARGS, run_fdd, run_train
from tests.support.datasets import list_pngs, make_dataset
from tests.support.files import read_csv
from tests.support.runs import load_candidate, load_candidate_weights


def test_small_target_is_aligned_and_predictions_are_independent_of_the_batch(source):
    small_target = make_dataset(Path("small"), 12, seed=3, shift=55)
    report = run_train(source, small_target, "--json", "--precision", "fp32", defaults=FROZEN_ARGS).parse_json()
    assert report["selection"]["kept"] == "aligned"
    assert report["target"]["accuracy"] > 0.95
    assert "gaussian/predicted-mix" in report["candidates"]
    Path("one.txt").write_text(str(list_pngs(small_target)[-1].absolute()))
    for name in ("small", "one.txt"):
        run_fdd("predict", "run", name, "--out", f"{name}.csv").assert_ok()
    in_batch, (single,) = read_csv("small.csv")[-1], read_csv("one.txt.csv")
    assert single["label"] == in_batch["label"]
    assert float(single["confidence"]) == pytest.approx(float(in_batch["confidence"]), abs=1e-5)


def test_method_without_additions_has_no_alignment_candidates(source, target):
    args = ("--information", 0, "--self-training", 0, "--no-estimate-mix", "--no-safeguard", "--json")
    assert list(run_train(source, target, *args, defaults=FROZEN_ARGS).parse_json()["candidates"]) == ["adapted"]


def test_fine_tuning_starts_from_the_frozen_model_and_is_selected(source, target):
    Path("quick.toml").write_text('extends = "frozen"\nsteps = 30\n')
    frozen = run_train(source, target, "--json", defaults=FROZEN_ARGS, out="frozen").parse_json()
    args = ("--preset", "finetune", "--start-from", "quick.toml", "--steps", 2, "--lr", 1e-5, "--json")
    report = run_train(source, target, *args, defaults=FROZEN_ARGS).parse_json()
    stages = [json.loads(line)["stage"] for line in Path("run/metrics.jsonl").read_text().splitlines()]
    assert list(dict.fromkeys(stages)) == ["source-only", "adapted", "fine-tuned"]
    assert torch.equal(load_candidate_weights("run", "adapted"), load_candidate_weights("frozen", "adapted"))
    initial, fine_tuned = (
        parameters_to_vector(load_candidate("run", name).parameters()) for name in ("adapted", "fine-tuned")
    )
    # Two steps at this learning rate change the weights far less than a new initialization would.
    assert 0 < (fine_tuned - initial).norm() < 1e-3 * initial.norm()
    assert report["selection"]["kept"] == "fine-tuned"
    assert report["candidates"]["fine-tuned"]["target_accuracy"] >= frozen["target"]["accuracy"] > 0.9
    assert report["target"]["accuracy"] >= frozen["target"]["accuracy"]
