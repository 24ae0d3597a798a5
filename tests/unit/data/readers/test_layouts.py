import csv
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fdd_cli.data.readers.resolver import open_dataset
from tests.support.files import create_empty_files, write_rows
from tests.support.layouts import make_directory_tree, read_labels

CLASS_NAMES = ["A+", "A", "A-", "01", "1", "001", ".22", "#2", "a, b", "x;y", "5' 2", "café", "猫", "y", "text", "NA"]
NAME_PREFIXES = ["", "#", ".", "a b ", "a,b", "é;", "-", "0.0"]


def make_tree_writer(*splits):
    def write(root, rows):
        for i, (name, label) in enumerate(sorted(rows, key=lambda row: row[1])):
            create_empty_files(root / splits[i % len(splits)] / label / name)
        return root

    return write


def make_table_writer(file_name, make_rows, directory="", returns_directory=False, **dialect):
    def write(root, rows):
        create_empty_files(*(root / directory / name for name, _ in rows))
        file = write_rows(root / file_name, make_rows(rows), **dialect)
        return root if returns_directory else file

    return write


def to_one_hot(rows):
    classes = sorted({label for _, label in rows})
    return [["filename", *classes], *([name, *(int(label == c) for c in classes)] for name, label in rows)]


def make_line_writer(file_name, line, returns_directory=False):
    def write(root, rows):
        create_empty_files(*(root / name for name, _ in rows))
        (root / file_name).write_text("\n".join(line(*row) for row in rows), encoding="utf-8")
        return root if returns_directory else root / file_name

    return write


LAYOUTS = {
    "directories": make_tree_writer(""),
    "splits": make_tree_writer("training_set", "eval"),
    "plain": make_line_writer("l.txt", "{} {}".format),
    "table": make_table_writer("l.csv", lambda rows: [("path", "label"), *rows]),
    "semicolons": make_table_writer(
        "l.csv", lambda rows: [("File", "Kind"), *rows], delimiter=";", quoting=csv.QUOTE_ALL
    ),
    "tabs": make_table_writer("l.tsv", list, delimiter="\t"),
    "pandas": make_table_writer(
        "l.csv", lambda rows: [("", "path", "kind"), *((i, *row) for i, row in enumerate(rows))]
    ),
    "Kaggle": make_table_writer("train.csv", lambda rows: [("id", "kind"), *((n[:-4], c) for n, c in rows)], "train"),
    "Roboflow": make_table_writer("valid/_classes.csv", to_one_hot, "valid", returns_directory=True),
    "Hub": make_table_writer(
        "train/metadata.csv", lambda rows: [("file_name", "label"), *rows], "train", returns_directory=True
    ),
    "Hub lines": make_line_writer(
        "metadata.jsonl", lambda n, c: json.dumps({"file_name": n, "label": c}), returns_directory=True
    ),
}


def test_metadata_file_is_used_only_if_it_has_labels():
    expected = make_directory_tree("*cat *dog")
    Path("d/metadata.csv").write_text("file_name,camera\ncat/1.png,a\ndog/1.png,a\n")
    assert read_labels("d") == expected
    Path("d/metadata.csv").write_text("file_name,label\ncat/1.png,tabby\n")
    assert read_labels("d") == {"d/cat/1.png": "tabby", "d/dog/1.png": None}
    create_empty_files("e/1.png", "e/2.png")
    Path("e/metadata.jsonl").write_text(
        "\n".join(json.dumps({"file_name": f"{n}.png", "text": "A cat"}) for n in (1, 2))
    )
    assert set(read_labels("e").values()) == {None}


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=15)
@given(st.lists(st.sampled_from(CLASS_NAMES), min_size=1, max_size=4, unique=True), st.randoms())
def test_dataset_reads_back_unchanged_in_any_layout(layout, classes, random):
    rows = [(f"{random.choice(NAME_PREFIXES)}{i}.png", label) for i, label in enumerate([*classes, "other"] * 2)]
    random.shuffle(rows)
    with tempfile.TemporaryDirectory() as directory:
        dataset = open_dataset(str(LAYOUTS[layout](Path(directory, "a", "b", "d"), rows)), None)
        assert all(Path(sample.path).is_file() for sample in dataset.samples)
    assert sorted((Path(sample.path).name, sample.label) for sample in dataset.samples) == sorted(rows)
