"""Unsupported formats, high bit depths and `--channels`, from training to export."""

import json
import os
import runpy
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

import fdd_cli
from fdd_cli.data.images import conversion, decoded_image
from tests.support.cli import FROZEN_ARGS, RESNET_ARGS, run_fdd, run_train, start_python, wait_for_process
from tests.support.datasets import list_pngs, make_dataset
from tests.support.files import read_csv
from tests.support.high_bit_depth import INTENSITIES, RAMP, WRITE_8_BITS, WRITE_16_BITS, WRITERS, write_image_set
from tests.support.image_files import GRAY, RGB, encode_image, make_channels, make_dicom, write_dicom


def write_multiband_domain(directory, seed):
    """Only channels 2 to 4 of 5 show the class, and channel 4 is 50 times as bright as the others."""
    for index, path in enumerate(list_pngs(make_dataset(Path(directory), 12, seed))):
        noise = np.asarray(Image.fromarray(make_channels(3, index)).resize((32, 32)))[..., 0]
        values = np.dstack([noise, Image.open(path), noise]) * np.uint16([2, 2, 2, 100, 2])
        tifffile.imwrite(path.with_suffix(".tif"), values, photometric="minisblack", planarconfig="contig")
        path.unlink()
    return directory


def test_new_image_is_scaled_by_the_stored_range():
    (
        write_image_set("s/dim", WRITE_16_BITS, INTENSITIES[:6]),
        write_image_set("s/bright", WRITE_16_BITS, INTENSITIES[6:]),
    )
    run_train("s", write_image_set("t", WRITERS["narrow range"]), defaults=RESNET_ARGS).assert_ok()
    write_image_set("alone", WRITERS["narrow range"], INTENSITIES[1:2])
    shutil.copytree("alone", "among")
    for i in range(9):
        WRITE_16_BITS(RAMP, f"among/other{i}")
    for directory in ("t", "alone", "among"):
        run_fdd("predict", "run", directory, "--out", f"{directory}.csv").assert_ok()
    rows = [read_csv("t.csv")[1], read_csv("alone.csv")[0], read_csv("among.csv")[0]]
    assert len({row["confidence"] for row in rows}) == 1 < len({row["confidence"] for row in read_csv("t.csv")})

    model = fdd_cli.load("run")
    expected = fdd_cli.read_images([write_image_set("twin", WRITE_8_BITS) + "/01.tif"], model).numpy()
    actual = fdd_cli.read_images(["alone/00.tif"], model).numpy()
    assert np.abs(actual.astype(int) - expected).max() <= 1
    run_fdd("export", "run", "--format", "torch").assert_ok()
    metadata = json.loads(Path("run/export/model.json").read_text())
    ranges = [conversion.IntensityRange(**fields) for fields in metadata["tones"]]
    assert np.array_equal(list(conversion.iter_model_inputs(["alone/00.tif"], metadata["side"], 3, ranges)), actual)


def test_python_interface_does_not_configure_pillow_and_still_limits_the_pixel_count(monkeypatch):
    code = (
        "import warnings; from PIL import Image; limit = Image.MAX_IMAGE_PIXELS; import fdd_cli; fdd_cli.check_data\n"
        "assert Image.MAX_IMAGE_PIXELS == limit and 'Bomb' not in str(warnings.filters)\n"
        "from fdd_cli.runtime import process; process.configure_process()\n"
        f"assert 2 * Image.MAX_IMAGE_PIXELS == {decoded_image.MAX_PIXELS}"
    )
    wait_for_process(start_python("-c", code)).assert_ok()
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    monkeypatch.setattr(decoded_image, "MAX_PIXELS", 1000)
    assert "more than 1,000 pixels" in fdd_cli.check_data([write_image_set("d", WRITE_8_BITS)]).unreadable.popitem()[1]


def test_unsupported_formats_are_counted_by_type_and_stop_a_command(run):
    directory = make_dataset(Path("images"), 1)
    for name in ("a.nii.gz", "b.nii.gz", "c.CR2", "notes.txt"):
        (directory / "mug" / name).write_bytes(b"data")
    np.save(directory / "mug" / "array.npy", GRAY)
    np.save(directory / "labels.npy", np.arange(100))
    result = run_fdd("predict", run, directory)
    result.assert_error("2 .nii.gz file(s)", "1 .cr2 file(s)", "1 .npy file(s)", "--skip-bad")
    assert "damaged" not in result.stderr
    assert "2 .nii.gz file(s)" in run_fdd("data", "check", directory).assert_status(2).stdout
    report = run_fdd("predict", run, directory, "--skip-bad", "--json").parse_json()
    assert (report["count"], len(report["skipped"])) == (3, 4)


def test_sidecars_and_dicom_reports_are_counted_and_files_without_an_extension_are_found(run):
    directory = make_dataset(Path("images"), 1)
    list_pngs(directory)[0].with_suffix(".NEF").write_bytes(b"II*\0")
    for name in ("IM0001", "1.2.840.113619.2"):
        write_dicom(directory / "mug" / name, make_dicom(GRAY))
    for name in ("DICOMDIR", "report.dcm", "SR0001"):
        write_dicom(directory / "mug" / name, make_dicom(None))
    (directory / "mug" / "download").write_bytes(encode_image("JPEG"))
    (directory / "mug" / "LICENSE").write_text("text")
    result = run_fdd("predict", run, directory, "--json")
    assert result.parse_json()["count"] == 6
    assert "1 .nef file(s)" in result.stderr
    assert "2 DICOM file(s) without an image" in result.stderr
    assert run_fdd("predict", run, directory / "mug" / "IM0001", "--json").parse_json()["count"] == 1
    run_fdd("predict", run, directory / "mug" / "report.dcm").assert_error("without an image")

    Path("list.csv").write_text(f"id,label\n{list_pngs(directory)[0].with_suffix('')},a\n")
    assert run_fdd("data", "check", "list.csv", "--json").parse_json()["domains"][0]["count"] == 1


def test_every_command_and_the_export_use_the_stored_channels(monkeypatch):
    source, target = write_multiband_domain("source", 0), write_multiband_domain("target", 1)
    run_train(source, target, defaults=FROZEN_ARGS).assert_error("5 channels", "--channels")
    run_train(
        source, target, "--channels", "4,3,2", "--precision", "fp32", "--steps", 10, defaults=FROZEN_ARGS
    ).assert_ok()
    assert (
        len(json.loads(Path("run/spec.json").read_text())["tones"][os.path.abspath(target)][0]["channel_ranges"]) == 3
    )
    assert fdd_cli.evaluate("run").accuracy > 0.9
    run_fdd("review", "run").assert_ok()
    run_fdd("adapt", "run", "--target", source, "--out", "child").assert_ok()
    run_fdd("predict", "child", target).assert_ok()
    run_fdd(
        "estimate-divergence", source, target, "--channels", "2", "--backbone", "lenet", "--image-size", 20
    ).assert_ok()
    assert fdd_cli.check_data([source], channels=[4, 3, 2]).unreadable == {}

    write_dicom("target/mug/IM0001", make_dicom(RGB, "RGB"))
    write_dicom("target/mug/report.dcm", make_dicom(None))
    Path("target/mug/2_000.dng").write_bytes(b"II*\0")
    expected, model = fdd_cli.predict("run", target).rows, fdd_cli.load("run")
    paths, confidences = [row.path for row in expected], [row.confidence for row in expected]
    assert [row.confidence for row in model.predict(paths)] == pytest.approx(confidences, abs=1e-4)
    assert model.predict(tifffile.imread(paths[0]))[0].confidence == pytest.approx(confidences[0], abs=1e-4)
    assert model(fdd_cli.read_images(paths, model)).exp().amax(1).tolist() == pytest.approx(confidences, abs=1e-4)

    run_fdd("export", "run", "--format", "torch").assert_ok()
    for module in [name for name in sys.modules if name.startswith("fdd_cli")]:
        monkeypatch.setitem(sys.modules, module, None)
    script = runpy.run_path("run/export/predict.py")
    rows = script["predict"]([target])
    assert [row.path for row in rows] == paths
    assert [row.confidence for row in rows] == pytest.approx(confidences, abs=1e-4)
    Path("target/scan.czi").write_bytes(b"data")
    with pytest.raises(script["InputError"], match=r"1 \.czi"):
        script["predict"]([target])
