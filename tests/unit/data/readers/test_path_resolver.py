import shutil
from pathlib import Path

import pytest

from fdd_cli.utils.errors import InputError
from tests.support.cli import run_fdd
from tests.support.files import create_empty_files, write_rows
from tests.support.layouts import read_labels, write_table


@pytest.mark.parametrize(
    ("directories", "listed_path"),
    [
        (["part_1", "part_2"], "{}"),
        (["part_1"] * 119 + ["part_2"], "{}.png"),
        (["images_001/images", "images_002/images", "images_003/images"], "{}.png"),
        (["mask", "face"], "{}.png"),
        (["train/cat", "val/cat"], "cat/{}.png"),
        ([".", "more"], "{}.png"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_list_resolves_across_directories(directories, listed_path):
    expected = {Path("d", directories[i % len(directories)], f"n{i}.png").as_posix(): "xy"[i % 2] for i in range(120)}
    create_empty_files(*expected)
    rows = [("image_id", "label"), *((listed_path.format(f"n{i}"), "xy"[i % 2]) for i in range(120))]
    assert read_labels(str(write_rows(Path("d/list.csv"), rows))) == expected
    assert read_labels(str(write_rows(Path("lists/a/b/list.csv"), rows)), "d") == expected


def test_list_from_several_drives_resolves():
    create_empty_files("2019/1.png", "2020/1.png")
    write_rows(Path("list.csv"), [("D:\\scans\\2019\\1.png", "x"), ("E:\\2020\\1.png", "y")])
    assert read_labels("list.csv") == {"2019/1.png": "x", "2020/1.png": "y"}


@pytest.mark.parametrize("directories", [("images", "images"), ("part_1", "part_2")])
def test_list_does_not_resolve_to_masks(directories):
    expected = {f"{directory}/{i}.png": "xy"[i] for i, directory in enumerate(directories)}
    create_empty_files(*expected, "masks/0.png", "masks/1.png")
    write_rows(Path("list.csv"), [("0.png", "x"), ("1.png", "y")])
    assert read_labels("list.csv") == expected


def test_name_in_two_directories_is_rejected():
    create_empty_files("a/1.png", "a/2.png", "b/2.png", "b/3.png")
    write_rows(Path("list.csv"), [(f"{i}.png", "x") for i in (1, 2, 3)])
    with pytest.raises(InputError, match=r"2\.png could be a/2\.png, b/2\.png"):
        read_labels("list.csv")


@pytest.mark.parametrize("first_other_index", [0, 19])
def test_missing_image_is_not_replaced_from_another_domain(first_other_index):
    create_empty_files(
        *(f"studio/{i}.png" for i in range(19)), *(f"field/{i}.png" for i in range(first_other_index, 40))
    )
    write_rows(Path("studio.csv"), [(f"{i}.png", "x") for i in range(20)])
    assert set(read_labels("studio.csv")) == {f"studio/{i}.png" for i in range(20)}


@pytest.mark.parametrize("directory", ["train", "train_images", "train/train", "images/train"])
@pytest.mark.parametrize("suffix", ["", ".png"])
def test_table_resolves_to_its_directory_among_identical_file_names(directory, suffix):
    create_empty_files(
        *(f"{parent}/{n}.png" for parent in (directory, directory.replace("train", "test")) for n in (1, 2))
    )
    for name in ("train.csv", "labels.csv"):
        Path(name).write_text(f"id,label\n1{suffix},x\n2{suffix},y\n")
    expected = {f"{directory}/1.png": "x", f"{directory}/2.png": "y"}
    assert read_labels("train.csv") == read_labels("train.csv", ".") == read_labels("labels.csv", directory) == expected
    run_fdd("data", "check", "labels.csv").assert_error(directory, directory.replace("train", "test"), "--data-root")
    shutil.rmtree(directory)
    run_fdd("data", "check", "train.csv").assert_error("None of the images")


def test_id_that_matches_two_files_is_rejected():
    create_empty_files("a.jpg")
    run_fdd("data", "check", write_table("id,label|a,x")).assert_error("a.jpg", "a.png")
