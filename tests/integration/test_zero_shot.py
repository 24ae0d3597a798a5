"""Zero-shot classification from class names and `--descriptions`, with a mock text tower."""

from pathlib import Path

import pytest
import torch
from torch.nn import functional as F

from fdd_cli.models.backbones import image_text
from fdd_cli.models.backbones.image_text import IMAGE_TEXT_MODELS, ImageTextModel
from fdd_cli.models.heads import standardize
from fdd_cli.numerics.statistics import compute_class_means
from fdd_cli.runs.data_files import read_feature_sample
from fdd_cli.runs.directory import RunDirectory
from tests.support.cli import FROZEN_ARGS, run_fdd, run_train
from tests.support.datasets import CLASSES, make_dataset
from tests.support.runs import load_candidate_weights


@pytest.fixture(scope="module")
def baseline(source, target, tmp_path_factory):
    out = tmp_path_factory.mktemp("runs") / "plain"
    return out, run_train(source, target, "--json", defaults=FROZEN_ARGS, out=out).parse_json()


@pytest.fixture
def encoded_texts(baseline, monkeypatch):
    """Give lenet a text tower that maps 'bar 0' to 'bar 2' to the class means. Return the texts that it encodes."""
    source, texts_seen = read_feature_sample(RunDirectory(baseline[0])).source, []
    features = source.read(*source.features)
    means = compute_class_means(standardize(features, [features.shape[1]]), source.required_labels, 3)
    text_embeddings = {f"bar {i}": mean for i, mean in enumerate(means - means.mean(0))}

    def embed(texts):
        texts_seen.extend(texts)
        return F.normalize(torch.stack([text_embeddings.get(text, torch.ones(means.shape[1])) for text in texts]))

    monkeypatch.setitem(IMAGE_TEXT_MODELS, "lenet", ImageTextModel("", "", means.shape[1]))
    monkeypatch.setattr(image_text, "_load_text_encoder", lambda name: embed)
    monkeypatch.setattr(image_text, "find_spec", lambda name: True)
    return texts_seen


def test_descriptions_are_stored_so_that_the_run_needs_no_text_tower(
    source, target, baseline, encoded_texts, monkeypatch
):
    table = Path("about.csv")
    table.write_text("class,description\n" + "".join(f"{c},bar {i}\n" for i, c in enumerate(CLASSES)), "utf-8")
    report = run_train(source, target, "--descriptions", table, "--json", defaults=FROZEN_ARGS).parse_json()
    assert report["selection"]["name_worth"] > 0.9
    assert report["selection"]["shares"]["names"] > 0.25
    assert report["candidates"]["names"]["target_accuracy"] > 0.9
    assert RunDirectory("run").read_spec().class_texts == encoded_texts == ["bar 0", "bar 1", "bar 2"]
    assert not torch.equal(load_candidate_weights("run", "adapted"), load_candidate_weights(baseline[0], "adapted"))

    table.write_text("mug,a cup\n", "utf-8")
    run_train(source, target, "--descriptions", table, "--resume", defaults=FROZEN_ARGS).assert_error(
        "descriptions of the classes"
    )
    table.unlink()
    monkeypatch.delitem(IMAGE_TEXT_MODELS, "lenet")
    child_report = run_fdd(
        "adapt", "run", "--target", make_dataset(Path("new"), 10, seed=2), "--out", "child", "--json"
    ).parse_json()
    assert child_report["selection"]["name_worth"] == pytest.approx(report["selection"]["name_worth"])
    assert RunDirectory("child").read_spec().class_texts == RunDirectory("run").read_spec().class_texts
    assert run_fdd("eval", "run", "--data", target, "--json").parse_json()["accuracy"] == report["target"]["accuracy"]


def test_uninformative_names_do_not_change_the_model(source, target, baseline, encoded_texts):
    report = run_train(source, target, "--json", defaults=FROZEN_ARGS).parse_json()
    assert encoded_texts == ["back pack", "café", "mug"]
    assert "were ignored" in report["selection"]["reason"]
    assert report["candidates"] == baseline[1]["candidates"]
    assert report["target"] == baseline[1]["target"]
    assert torch.equal(load_candidate_weights("run", "adapted"), load_candidate_weights(baseline[0], "adapted"))


def test_missing_requirements_are_reported_before_images_are_read(monkeypatch):
    def train_best(*args):
        return run_train("nowhere", "nowhere", *args, defaults=("--preset", "best"))

    monkeypatch.setattr(image_text, "find_spec", lambda name: True)
    train_best("--descriptions", "gone.csv").assert_error("gone.csv does not exist")
    train_best("--descriptions", "gone.csv", "--no-names").assert_error("drop --descriptions")
    monkeypatch.setattr(image_text, "find_spec", lambda name: None)
    train_best().assert_error("pip install '.[names]'", "--no-names")
    train_best("--no-names").assert_error("nowhere")
