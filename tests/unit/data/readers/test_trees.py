import os

import pytest

from fdd_cli.utils.errors import InputError
from tests.support.cli import run_fdd
from tests.support.files import create_empty_files
from tests.support.layouts import count_labels, list_samples, make_directory_tree, read_labels, write_images


@pytest.mark.parametrize(
    "layout",
    [
        "*cat *dog _unlabeled",
        "*cat *dog Unlabelled",
        "*cat *dog untagged unlabeled_images",
        "*cat *dog unlabeled/north unlabeled/south",
        "train/*cat train/*dog train/_unlabeled test/*cat test/Unlabeled",
        "labeled/*cat labeled/*dog unlabeled",
        "labeled/*cat labeled/*dog unlabeled/north unlabeled/south",
        "train/*cat train/*dog unlabeled/*cat",
        "no_label",
        "*cat *unknown *other *unclassified *none",
        "*labeled *unlabeled",
        "*no_label *crooked_label *good",
    ],
)
def test_placeholder_directories_are_unlabelled_and_similar_classes_are_kept(layout):
    expected = make_directory_tree(layout)
    assert read_labels("d") == expected


def test_placeholder_images_are_counted():
    write_images("cat/{}.png", "dog/{}.png", "_unlabeled/{}.png")
    result = run_fdd("data", "check", "d").assert_ok()
    assert "3 image(s) in _unlabeled are unlabelled" in result.stdout + result.stderr


def test_ambiguous_placeholder_is_rejected_unless_it_is_a_known_class():
    make_directory_tree("good cracked no_label")
    with pytest.raises(InputError, match="placeholder for unlabelled images, or a class beside cracked, good"):
        count_labels("d")
    assert count_labels("d", known_classes=["good", "no_label"]) == {"good": 1, "cracked": 1, "no_label": 1}


@pytest.mark.parametrize(
    "files",
    [
        ["images/cat/1.jpg", "images/dog/2.JPG", "annotations/cat/1.xml"],
        ["train/cat/1.jpg", "test/dog/2.JPG"],
        ["Train/images/cat/1.jpg", "val/images/dog/2.JPG"],
        ["d/cat/2019/a/1.jpg", "d/dog/2.JPG"],
        ["cat/1.jpg", "dog/2.JPG", "cat/._1.jpg", "__MACOSX/cat/1.jpg", ".ipynb_checkpoints/3.jpg", "cat/@eaDir/1.jpg"],
        ["cat/1.jpg", "dog/2.JPG", "cat/Thumbs.db", "notes/readme.txt"],
    ],
)
def test_classes_are_found_in_common_layouts(files):
    create_empty_files(*(f"d/{name}" for name in files))
    assert list_samples("d") == [("1.jpg", "cat"), ("2.JPG", "dog")]


def test_directory_named_train_beside_another_class_is_a_class():
    create_empty_files("d/train/1.jpg", "d/car/2.jpg")
    assert list_samples("d") == [("1.jpg", "train"), ("2.jpg", "car")]


@pytest.mark.parametrize("files", [["train/cat/1.jpg", "val/cat/2.jpg"], ["images/cat/1.jpg"]])
def test_extra_directory_beside_splits_is_rejected(files):
    create_empty_files("d/previews/0.png", *(f"d/{name}" for name in files))
    run_fdd("data", "check", "d").assert_error("beside previews")


def test_symlinks_are_followed_except_for_cycles():
    create_empty_files("d/cat/1.jpg", "elsewhere/2.jpg")
    for link, destination in {
        "d/dog": "../elsewhere",
        "d/cat/loop": "..",
        "d/up": "..",
        "d/self": "self",
        "elsewhere/back": "../d",
    }.items():
        os.symlink(destination, link)
    assert list_samples("d") == [("1.jpg", "cat"), ("2.jpg", "dog")]


@pytest.mark.parametrize(
    "layout",
    [
        "training_set/*cat training_set/*dog test_set/*cat test_set/*dog",
        "train/*cat train/*dog eval/*cat eval/*dog",
        "train/*cat train/*dog train/*hen check/*cat holdout/*dog",
        "lernen/*cat lernen/*dog lernen/*hen prüfen/*cat prüfen/*dog",
        "seg_train/seg_train/*cat seg_train/seg_train/*dog seg_test/seg_test/*cat",
        "seg_train/*cat seg_train/*dog seg_test/*cat seg_test/*dog seg_pred/seg_pred",
        "TrainSet/*cat TrainSet/*dog TestSet",
        "train/*cat train/*dog unlabelled",
        "train_images test_images",
        "fold1/train/*cat fold1/val/*dog fold2/train/*dog fold2/val/*cat",
        "pets/train/*cat pets/train/*dog pets/test/*cat",
        "2019/*cat 2019/*dog 2020/*cat 2020/*dog",
        "train/*2019 train/*2020 eval/*2019 eval/*2020",
        "*cat/2019 *dog/2019",
        "*cat/2019 *cat/2020 *cat/2021 *dog/2019 *dog/2020 *dog/2021",
        "*cat/batch1 *cat/batch2 *dog/batch1 *dog/batch2",
        "*ill/P1 *ill/P2 *ill/P3 *well/P1 *well/P2 *well/P3",
        "*cat/train *cat/test *dog/train *dog/test",
        "*cat/images *dog/images",
        "*cat/tabby *cat/manx *cat/other *dog/pug *dog/collie *dog/other",
        "train/*cat/2019 train/*cat/2020 train/*dog/2019 train/*dog/2020 test/*cat/2019",
        "*train/2019 *train/2020 *car/2019 *car/2020",
        "*freight_train *passenger_train",
        "*.22 *.NET *9mm *#1",
    ],
)
def test_class_level_is_detected(layout):
    expected = make_directory_tree(layout)
    assert read_labels("d") == expected


def test_splits_may_spell_a_class_differently():
    make_directory_tree("train/Cat train/Dog test/cat")
    assert set(read_labels("d").values()) == {"Cat", "Dog"}


@pytest.mark.parametrize("inner", [["indoor", "outdoor"], ["front", "side_view", "top"]])
def test_ambiguous_class_level_is_rejected_with_both_options(inner):
    make_directory_tree(" ".join(f"{outer}/{name}" for outer in ("cat", "dog") for name in inner))
    run_fdd("data", "check", "d").assert_error("cat, dog", ", ".join(inner))
