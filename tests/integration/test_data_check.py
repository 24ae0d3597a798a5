"""`fdd data check`."""

import shutil
from pathlib import Path

from PIL import Image, ImageOps

from tests.support.cli import run_fdd
from tests.support.datasets import list_pngs, make_dataset


def test_data_check_finds_duplicates_and_mismatches():
    first, second = make_dataset(Path("a"), 3), make_dataset(Path("b"), 2, seed=1, classes=["Back Pack", "pen"])
    Image.open(list_pngs(first)[0]).save("a/mug/copy.bmp")
    shutil.copy(list_pngs(first)[1], "b/Back Pack/copy.png")
    report = run_fdd("data", "check", first, second, "--json").parse_json()
    a, b = report["domains"]
    assert a["per_class"] == {"back_pack": 3, "café": 3, "mug": 4}
    assert a["imbalance"] == 4 / 3
    assert (b["missing_classes"], b["unknown_classes"]) == (["café", "mug"], ["pen"])
    assert a["duplicates"] == report["conflicting_labels"]
    assert a["duplicates"][0][1].endswith("copy.bmp")
    assert [Path(path).name for path in report["duplicates_across"][0]] == ["0_001.png", "copy.png"]


def test_deep_check_lists_near_duplicates_and_label_issues(source):
    dataset = Path(shutil.copytree(source, "custom")).absolute()
    mislabelled = (dataset / "mug" / "2_000.png").rename(dataset / "café" / "2_000.png")
    original, copy = dataset / "mug" / "2_001.png", Path("other/copy.png").absolute()
    copy.parent.mkdir()
    ImageOps.mirror(Image.open(original)).save(copy)
    args = ("data", "check", dataset, "other", "--backbone", "lenet", "--image-size", 20)
    report = run_fdd(*args, "--deep", "--json").parse_json()["deep"]
    assert report["near_copies"] == [[str(original), str(copy)]]
    assert [(issue["path"], issue["suggestion"]) for issue in report["doubtful_labels"]] == [(str(mislabelled), "mug")]
    assert "café, but looks like mug" in run_fdd(*args, "--deep").assert_ok().stdout
    run_fdd(*args).assert_error("--deep")
