"""The pixel and feature caches, as the commands use them."""

import os
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from fdd_cli.data import scan
from fdd_cli.data.images import resized_cache
from tests.support.cli import (
    FINE_TUNED_ARGS,
    RESNET_ARGS,
    override_args,
    run_fdd,
    run_train,
    wait_for_process,
)
from tests.support.datasets import list_pngs, make_dataset
from tests.support.files import read_csv
from tests.support.processes import FddProcess
from tests.support.runs import read_model_bytes

RAMP = np.add.outer(np.arange(64), 3 * np.arange(64)).astype(np.uint8)
RGB_IMAGE = Image.fromarray(np.stack([RAMP, RAMP.T, 255 - RAMP], 2))


@pytest.fixture
def no_size_threshold(monkeypatch):
    monkeypatch.setattr(resized_cache, "_MIN_FILE_BYTES", 0)


def test_cache_is_keyed_by_content_and_computes_only_missing_rows(source, target, tmp_path, monkeypatch):
    monkeypatch.setenv("FDD_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(scan, "_MIN_FILE_AGE_NS", 0)
    run_train(source, target, defaults=RESNET_ARGS).assert_ok()
    Path("d").mkdir()
    for i, file in enumerate(list_pngs(target)[::50]):
        Image.open(file).save(f"d/{i}.bmp")
    assert "Encoding d: 3/3" in run_fdd("predict", "run", "d", "--out", "before.csv").assert_ok().stderr
    stat = os.stat("d/0.bmp")
    shutil.copyfile("d/2.bmp", "d/0.bmp")
    os.utime("d/0.bmp", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    RGB_IMAGE.save("d/3.bmp")
    assert "Encoding d: 1/1" in run_fdd("predict", "run", "d", "--out", "after.csv").assert_ok().stderr
    before, after = ([row["confidence"] for row in read_csv(name)] for name in ("before.csv", "after.csv"))
    assert after[:3] == [before[2], *before[1:]] != before
    assert (
        run_fdd("cache", "info", "--json").parse_json()["bytes"]
        == run_fdd("cache", "clear", "--json").parse_json()["bytes"]
        > 0
    )
    assert run_fdd("cache", "info", "--json").parse_json()["bytes"] == 0


def test_insufficient_disk_space_is_an_error_only_for_uncached_images(source, target, tmp_path, monkeypatch):
    monkeypatch.setenv("FDD_CACHE_DIR", str(tmp_path / "own"))
    nearly_full = shutil.disk_usage(tmp_path)._replace(free=1000)

    def train_on_full_disk(*args):
        with monkeypatch.context() as patch:
            patch.setattr(shutil, "disk_usage", lambda path: nearly_full)
            return run_train(source, target, *args)

    train_on_full_disk().assert_error("more in the cache", "FDD_CACHE_DIR", status=1)
    run_train(source, target).assert_ok()
    train_on_full_disk("--overwrite").assert_ok()


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
def test_training_decodes_each_large_image_once(suffix, no_size_threshold, monkeypatch):
    domains, open_counts = [make_dataset(Path(name), 4, seed) for seed, name in enumerate(("s", "t"))], Counter()
    for file in list_pngs("."):
        Image.open(file).resize((1100, 1100) if suffix == ".jpg" else (140, 140)).save(
            file.with_stem(f"{file.stem}-large").with_suffix(suffix)
        )
        file.unlink()

    def count_and_open(file, original=Image.open, **options):
        open_counts[Path(file).read_bytes() if isinstance(file, str) else file.getvalue()] += 1
        return original(file, **options)

    monkeypatch.setattr(Image, "open", count_and_open)
    run_train(*domains, defaults=override_args(RESNET_ARGS, "--steps", 1, "--image-size", 96)).assert_ok()
    assert list(open_counts.values()) == [1] * 24


def test_concurrent_runs_on_an_empty_cache_give_the_same_weights(source, target, tmp_path, monkeypatch):
    monkeypatch.setenv("FDD_CACHE_DIR", str(tmp_path / "cold"))
    args = ("train", "--source", source, "--target", target, *FINE_TUNED_ARGS, "--json")
    runs = {wait_for_process(process).parse_json()["run"] for process in [FddProcess(*args) for _ in range(2)]}
    run_train(source, target).assert_ok()
    assert len(runs) == 2
    assert {read_model_bytes(run) for run in runs} == {read_model_bytes("run")}
