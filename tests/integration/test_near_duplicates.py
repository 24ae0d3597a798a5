"""Near-duplicates stay on one side of the validation split."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from fdd_cli.data import near_duplicates
from fdd_cli.data.near_duplicates import DuplicatePairs
from fdd_cli.runs.data_files import read_manifest
from fdd_cli.runs.directory import RunDirectory
from tests.support.cli import FINE_TUNED_ARGS, RESNET_ARGS, run_fdd, run_train
from tests.support.files import read_csv


@pytest.fixture(scope="module")
def duplicated_source(tmp_path_factory):
    """A source with 4 variants of each of 40 scenes, in files named SCENE-VARIANT."""
    root, rng = tmp_path_factory.mktemp("copied"), np.random.default_rng(0)
    for scene in range(40):
        directory = root / "ab"[scene % 2]
        directory.mkdir(exist_ok=True)
        image = Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8)).resize((96, 96))
        image.save(directory / f"{scene}-whole.png")
        image.save(directory / f"{scene}-recompressed.jpg", quality=50)
        image.resize((60, 60)).save(directory / f"{scene}-resized.png")
        ImageOps.mirror(image).save(directory / f"{scene}-mirrored.png")
    return root


def read_held_out_scenes():
    return [Path(row["path"]).name.partition("-")[0] for row in read_csv("run/held_out.csv")]


@pytest.mark.parametrize("defaults", [FINE_TUNED_ARGS, RESNET_ARGS], ids=["trained", "frozen"])
def test_near_duplicates_are_held_out_together(duplicated_source, target, defaults):
    run_train(duplicated_source, target, "--steps", 2, defaults=defaults).assert_ok()
    assert len(read_held_out_scenes()) == 16
    assert len(set(read_held_out_scenes())) == 4


def test_resumed_run_uses_the_stored_split(duplicated_source, target, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(near_duplicates, "find_thumbnail_duplicates", lambda *_: DuplicatePairs.merge([]))
        run_train(duplicated_source, target, "--steps", 2).assert_ok()
    before = read_manifest(RunDirectory("run"))["held_out"]
    Path("run/report.json").unlink()
    run_fdd("train", "--out", "run", "--resume").assert_ok()
    assert len(set(read_held_out_scenes())) > 4
    assert np.array_equal(read_manifest(RunDirectory("run"))["held_out"], before)
