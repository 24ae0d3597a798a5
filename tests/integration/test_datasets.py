"""Training and evaluation on different dataset layouts."""

import bz2
import os
import shutil
import struct
import unicodedata
import zlib
from pathlib import Path

import numpy as np
import pytest

from fdd_cli.data import dataset
from fdd_cli.data.classes import Classes, normalize_class_name
from fdd_cli.data.readers.resolver import open_dataset
from fdd_cli.utils.errors import InputError
from tests.support.cli import run_fdd, run_train
from tests.support.datasets import CLASSES, list_pngs, make_dataset
from tests.support.files import create_empty_files
from tests.support.runs import read_model_bytes


def test_dataset_layout_does_not_change_the_weights(source, target):
    for i, file in enumerate(list_pngs(source)):
        copy = Path("messy [1]", ("train", "val")[i % 2], file.parent.name, f"día {i}", f"写真 {i}.PNG")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, copy)
    lines = [
        f"/home/ann/{source.name}/{f.parent.name}/{f.name} {2 - CLASSES.index(f.parent.name)}"
        for f in list_pngs(source)
    ]
    Path("list.txt").write_text("\ufeff" + "\r\n\r\n".join(reversed(lines)))
    run_train(source, target, out="clean").assert_ok()
    run_train("messy [1]", target, out="tree").assert_ok()
    run_train("list.txt", target, "--data-root", source.parent, out="list").assert_ok()
    assert read_model_bytes("clean") == read_model_bytes("tree") == read_model_bytes("list")


def test_numeric_labels_follow_the_class_indices_of_the_source(run, target):
    create_empty_files("s/zebra/1.jpg", "s/ant/2.jpg", "t/3.jpg", "t/4.jpg")
    Path("s.txt").write_text("s/zebra/1.jpg 0\ns/ant/2.jpg 1")
    Path("t.txt").write_text("t/3.jpg 0\nt/4.jpg 1")
    numbered = open_dataset("t.txt", None)
    for source, expected in (("s.txt", ["zebra", "ant"]), ("s", ["ant", "zebra"])):
        classes = Classes.from_datasets([open_dataset(source, None)])
        assert [classes.names[i] for i in classes.match(numbered, numbered.samples).indices] == expected
    Path("wrong.txt").write_text("\n".join(f"{file} {i % 3}" for i, file in enumerate(list_pngs(target))))
    assert "labels index the source's classes" in run_fdd("eval", run, "--data", "wrong.txt").assert_ok().stdout


def test_classes_match_by_name_and_unknown_classes_are_counted_separately(run):
    other = make_dataset(Path("other"), 4, seed=4, classes=["Back-Pack", unicodedata.normalize("NFD", "CAFÉ"), "zebra"])
    scores = run_fdd("eval", run, "--data", other, "--json").parse_json()
    assert scores["per_class"] == {"back_pack": 1, "café": 1}
    assert (scores["count"], scores["unknown_classes"]) == (8, {"zebra": 4})
    assert normalize_class_name("1-12") != normalize_class_name("11-2")
    assert normalize_class_name("-1") != normalize_class_name("1")


def test_unlabelled_source_and_too_many_images_are_rejected(source, monkeypatch):
    run_train(source / "mug", source).assert_error("at least 2 classes")
    monkeypatch.setattr(dataset, "MAX_IMAGES", 10)
    with pytest.raises(InputError, match="limit"):
        open_dataset(str(source), None)


def test_digit_datasets_use_the_train_split_for_training_and_the_test_split_for_evaluation():
    Path("root/USPS").mkdir(parents=True)
    rng = np.random.default_rng(0)
    for name, count in (("usps.bz2", 30), ("usps.t.bz2", 7)):
        rows = (
            " ".join([str(i % 3 + 1), *(f"{j}:{rng.uniform(-1, 1):.2f}" for j in range(256))]) for i in range(count)
        )
        Path("root/USPS", name).write_bytes(bz2.compress("\n".join(rows).encode()))
    assert run_train("usps", "usps", "--data-root", "root", "--json").parse_json()["target"]["count"] == 30
    assert run_fdd("eval", "run", "--json").parse_json()["count"] == 7


def test_every_unreadable_image_is_listed_and_can_be_skipped(source):
    empty, truncated, huge, *_ = list_pngs(make_dataset(Path("d"), 4))
    empty.write_bytes(b"")
    truncated.write_bytes(truncated.read_bytes()[:900])
    header = b"IHDR" + struct.pack(">IIBBBBB", 20_000, 20_000, 8, 2, 0, 0, 0)
    huge.write_bytes(huge.read_bytes()[:12] + header + struct.pack(">I", zlib.crc32(header)) + huge.read_bytes()[33:])
    os.symlink("nowhere.png", "d/mug/gone.png")
    run_train(source, "d").assert_error(empty, truncated, huge, "gone.png", "250,000,000 pixels", "--skip-bad")
    assert len(run_fdd("data", "check", "d", "--json").parse_json(status=2)["unreadable"]) == 4
    assert run_train(source, "d", "--skip-bad", "--json").parse_json()["skipped_count"] == 4
    assert run_fdd("eval", "run", "--json").parse_json()["count"] == 9


def test_stored_data_root_applies_only_to_the_lists_of_the_run(source, target):
    lines = "\n".join(f"{file.relative_to(source)} {file.parent.name}" for file in list_pngs(source))
    for name in ("own.txt", "later.txt"):
        Path(name).write_text(lines)
    run_train(target, "own.txt", "--data-root", source).assert_ok()
    run_fdd("eval", "run").assert_ok()
    run_fdd("eval", "run", "--data", "later.txt").assert_error("--data-root")
    run_fdd("eval", "run", "--data", "later.txt", "--data-root", source).assert_ok()
