"""`fdd predict`, `fdd_cli.load` and the exported script."""

import csv
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fdd_cli
from tests.support.cli import FROZEN_ARGS, predict_to_stdout, run_fdd, run_train
from tests.support.datasets import list_pngs, make_dataset
from tests.support.files import read_csv


def assert_same_rows(rows, expected):
    assert [row["label"] for row in rows] == [row["label"] for row in expected]
    for column in ("confidence", "novelty"):
        assert [float(row[column]) for row in rows] == pytest.approx([float(r[column]) for r in expected], abs=1e-4)


def test_multiple_inputs_are_written_to_stdout(run, target):
    run_fdd("predict", run, target, "--out", "whole.csv").assert_ok()
    all_rows, files = read_csv("whole.csv"), list_pngs(target)
    assert predict_to_stdout(run, files[7], files[3], target / "mug") == [all_rows[7], all_rows[3], *all_rows[80:]]
    assert not Path("-").exists()
    assert not Path("predictions.csv").exists()
    run_fdd("predict", run, "gone.png", "--out", "-").assert_error("gone.png", "missing")
    run_fdd("predict", run, target, "--out", "-", "--json").assert_error("standard output")


def test_loaded_run_classifies_paths_pil_images_and_arrays(run, target):
    files, model = list_pngs(target)[::6], fdd_cli.load(run)
    expected = [row._asdict() for row in fdd_cli.predict(run, files).rows]
    arrays = np.stack([Image.open(file) for file in files])
    for inputs in (files, map(Image.open, files), arrays, [str(files[0]), *arrays[1:]]):
        assert_same_rows([row._asdict() for row in model.predict(inputs)], expected)
    rotated = Image.open(files[0]).transpose(Image.Transpose.ROTATE_90)
    rotated.getexif()[0x0112] = 6
    assert model.predict(rotated) == model.predict(arrays[0])
    assert model.predict(files[0])[0].path == str(files[0])
    assert model.predict([]) == []
    for invalid in (arrays[0] / 255, arrays[0].transpose(2, 0, 1), target, "gone.png", None):
        with pytest.raises(fdd_cli.InputError):
            model.predict(invalid)


def test_exported_script_and_arrays_match_predict_on_16_bit_and_unknown_images(monkeypatch, capsysbinary):
    for name, seed in (("s", 0), ("t", 1)):
        for file in list_pngs(make_dataset(Path(name), 20, seed, classes=["=a", "b"])):
            Image.fromarray(np.asarray(Image.open(file).convert("L")).astype(np.uint16) * 5 + 900).save(file)
    unknown_image = np.tile(np.uint16([900, 1900]).repeat(4), (32, 4))
    Image.fromarray(unknown_image).save("unknown_image.tif")
    shutil.copy("unknown_image.tif", "t/b/._ignored.tif")
    run_train("s", "t", "--open-set", "--precision", "fp32", "--steps", 10, defaults=FROZEN_ARGS).assert_ok()
    expected = predict_to_stdout("run", "unknown_image.tif", "t")
    assert expected[0]["label"] == "none"
    assert len({row["label"] for row in expected}) == 3
    in_memory = fdd_cli.load("run").predict([unknown_image, Image.open(expected[-1]["path"])])
    assert_same_rows([row._asdict() for row in in_memory], [expected[0], expected[-1]])

    run_fdd("export", "run", "--format", "torch").assert_ok()
    for module in [name for name in sys.modules if name.startswith("fdd_cli")]:
        monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", Image.MAX_IMAGE_PIXELS)
    monkeypatch.setattr(sys, "argv", ["predict.py", "t", "unknown_image.tif"])
    capsysbinary.readouterr()
    runpy.run_path("run/export/predict.py", run_name="__main__")
    rows = list(csv.DictReader(capsysbinary.readouterr().out.decode().splitlines()))
    assert_same_rows(rows, expected)
    assert [row["path"] for row in rows] == [row["path"] for row in expected]
    monkeypatch.setattr(sys, "argv", ["predict.py", "run/spec.json"])
    with pytest.raises(SystemExit, match="2"):
        runpy.run_path("run/export/predict.py", run_name="__main__")
