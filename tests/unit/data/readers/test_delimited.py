"""Comma-separated tables after a round trip through a spreadsheet that uses another delimiter."""

import csv
import io
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fdd_cli.data.readers.tables import read_table
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.files import to_csv

HEADER = ["path", "label", "suggestion", "selection", "image_id"]

CLASS_NAMES = st.sampled_from(["cat", "a, b", "x;y", '5" nail', "-1", "café"])
FILE_NAMES = st.sampled_from(["/x/a.jpg", "/x/a b.jpg", "/x/a, b.jpg", "/x/a; b.jpg", "/x/猫.jpg"])


def read_lines(text, name="labels.csv"):
    Path(name).write_bytes(text.replace("|", "\r\n").encode())
    return read_table(Path(name))


def simulate_spreadsheet(text, labels, delimiter):
    """Load `text` with `delimiter`, type each label in its row's first empty column, and save a rectangular sheet."""
    loaded = csv.reader(io.StringIO(text), delimiter=delimiter)
    rows = [[*row, label] for row, label in zip(loaded, ["", *labels], strict=True)]
    width = max(map(len, rows))
    output = io.StringIO()
    csv.writer(output, delimiter=delimiter).writerows(row + [""] * (width - len(row)) for row in rows)
    return output.getvalue()


@pytest.mark.parametrize(
    "text",
    [
        "path,label,suggestion;|a.jpg,,dog;cat|b.jpg,,dog;",
        "\ufeffpath,label,suggestion;Label|a.jpg,,dog;cat|b.jpg,,dog;|;",
        "path,label,suggestion;Antwort|a.jpg,,dog;cat|b.jpg,,dog;",
        "path,label,suggestion|a.jpg,,dog;cat|b.jpg,,dog",
        "path,label,suggestion;;|a.jpg,,dog;;cat|b.jpg,,dog;;",
        "path,label,suggestion;;notes|a.jpg,,dog;cat;dark, blurred|b.jpg,,dog;;unsure",
        "path,label,suggestion;label;|a.jpg,,dog;cat;dark|b.jpg,,dog;;",
        "path,label,suggestion;Bemerkung|a.jpg,cat,dog;dunkel|b.jpg,,dog;unklar",
        "path,label,suggestion;|a.jpg,cat,dog;cat|b.jpg,,dog;",
        "My labels;|;|path,label,suggestion;|a.jpg,,dog;cat|b.jpg,,dog;",
        '"path,label,suggestion"|"a.jpg,cat,dog"|"b.jpg,,dog"',
        '"path,label,suggestion"\t|"a.jpg,,dog"\tcat|"b.jpg,,dog"\t',
        'path,label,suggestion;|"a.jpg,,""dog""";cat|b.jpg,,dog;',
        'path,label,suggestion|"a.jpg,cat,""dog"""|b.jpg,,dog',
        "sep=;|path,label,suggestion;|a.jpg,,dog;cat|b.jpg,,dog;",
        "sep=;|path;label;suggestion|a.jpg;cat;dog|b.jpg;;dog",
        "sep=:|path:label:suggestion|a.jpg:cat:dog|b.jpg::dog",
    ],
)
@pytest.mark.parametrize("name", ["labels.csv", "labels.txt"])
def test_label_is_merged_into_the_label_column(text, name):
    table = read_lines(text, name)
    assert table.header[:3] == HEADER[:3]
    assert [row[:3] for _, row in table.rows] == [["a.jpg", "cat", "dog"], ["b.jpg", "", "dog"]]
    assert [row.label for row in table.parse_rows(infer_column=False)] == ["cat", None]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("path,label;|a.jpg,;cat|b.jpg,;", [("a.jpg", "cat"), ("b.jpg", None)]),
        ("path,label,image_id|a.jpg,dog,id-1|b.jpg,,id-2;cat", [("a.jpg", "dog"), ("b.jpg", "cat")]),
        ("path,label,suggestion|a, b.jpg,cat,dog", [("a, b.jpg", "cat")]),
        ("path,size;class|a.jpg,3;cat", [("a.jpg", "cat")]),
        ("path,label,suggestion;notes|a.jpg,,dog;dark", [("a.jpg", None)]),
        ("path,label|a.jpg,x;y|b.jpg,z", [("a.jpg", "x;y"), ("b.jpg", "z")]),
        ("path,label,suggestion|a.jpg,z,x;y|b.jpg,,x;y", [("a.jpg", "z"), ("b.jpg", None)]),
        ("path,label,tags|a.jpg,,x;y", [("a.jpg", None)]),
        ("file, relative;label|a,b.jpg;cat", [("a,b.jpg", "cat")]),
    ],
)
def test_nested_tables_are_distinguished_from_cells_that_contain_a_delimiter(text, expected):
    assert [(row.path, row.label) for row in read_lines(text).parse_rows()] == expected


@pytest.mark.parametrize("directive", ["", "sep=;|"])
def test_conflicting_labels_are_rejected_with_the_displayed_row_number(directive):
    with pytest.raises(InputError, match=r"Row 3 .* 'dog' and 'cat'"):
        read_lines(directive + "path,label,suggestion;|a.jpg,,dog;cat|b.jpg,dog,dog;cat")


@given(st.lists(st.tuples(FILE_NAMES, CLASS_NAMES | st.just(""), CLASS_NAMES), min_size=1), st.sampled_from(";\t"))
def test_round_trip_preserves_every_column(records, delimiter):
    expected = [[*record, "query 3", f"id-{index:016x}"] for index, record in enumerate(records)]
    written = to_csv(HEADER, ([path, "", *rest] for path, _, *rest in expected))
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "labels.csv")
        file.write_bytes(simulate_spreadsheet(written, [row[1] for row in expected], delimiter).encode())
        table = read_table(file)
    assert table.header == HEADER
    assert table.rows == list(enumerate(expected, 2))
