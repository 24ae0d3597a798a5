import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fdd_cli.data.readers.tables import read_table
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.files import write_csv
from tests.support.cli import run_fdd
from tests.support.files import create_empty_files, write_rows
from tests.support.layouts import read_labels, write_images, write_table

CELL_TEXT = st.text(
    st.characters(exclude_categories=["C", "Z"], exclude_characters="/\\.'") | st.just(" "), min_size=1, max_size=8
)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["scab", "rust", "scab rust"], "'scab rust' combine other labels, so the 3 labels use 2 tags"),
        (["Mass", "Mass|Edema", "No Finding"], "'Mass|Edema' combine"),
        (["fox", "red fox", "red panda"], None),
    ],
)
def test_combined_labels_are_reported(names, expected):
    write_images("{}.png")
    write_rows(Path("d/train.csv"), [("image", "labels"), *((f"{i}.png", name) for i, name in enumerate(names))])
    result = run_fdd("data", "check", "d/train.csv").assert_ok()
    output = " ".join((result.stdout + result.stderr).split())
    assert ("combine other" in output) == bool(expected)
    assert (expected or "") in output


@pytest.mark.parametrize("line", ["{0}\t{1}\t{2}", "{0},{1},{2}", "{0}\t{2}.000000\t{1}"])
def test_indexed_map_file_is_a_table(line):
    paths = ["images/cat/1.jpg", "images/dog/2.jpg", "images/dog/3.jpg"]
    create_empty_files(*paths)
    lines = [line.format(i, path.replace("/", "\\"), min(i, 1)) for i, path in enumerate(paths)]
    Path("map.txt").write_text("\n".join(lines))
    assert read_labels("map.txt") == dict(zip(paths, ["cat", "dog", "dog"], strict=True))


@given(
    st.lists(
        st.tuples(CELL_TEXT, CELL_TEXT).map(lambda pair: (f"{pair[0]}_.png".strip(), f"{pair[1]}_".strip())), min_size=1
    )
)
def test_written_csv_reads_back_unchanged(rows):
    with tempfile.TemporaryDirectory() as directory:
        write_csv(Path(directory, "t.csv"), ["path", "label"], rows)
        assert [(row.path, row.label) for row in read_table(Path(directory, "t.csv")).parse_rows()] == rows


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (",path,kind|7,a.png,x|3,b.png,y|5,c.png,", ["x", "y", None]),
        (",Unnamed: 0,path,kind,split|0,0,a.png,x,train|1,1,b.png,y,test", ["x", "y"]),
        (",0,1|0,a.png,x|1,b.png,y", ["x", "y"]),
        ("0,a.png,x|1,b.png,y", ["x", "y"]),
        (",path|0,a.png|1,b.png", [None, None]),
        ("id,breed|a,x|b,y", ["x", "y"]),
        ("id|a|b", [None, None]),
        ("id;image_id;label|1;a;x|2;b;y", ["x", "y"]),
        ("filename, x, y, Unlabeled|a.png, 1, 0, 0|b.png, 0, 1, 0|c.png, 0, 0, 1", ["x", "y", None]),
        ("image,MEL,NV|a,0.0,1.0|b,1.0,0.0|c,0.0,0.0", ["NV", "MEL", None]),
        (",path,label_x,label_z|0,a.png,True,False|1,b.png,False,True", ["x", "z"]),
        ("path,label,label_name|a.png,0,z|b.png,1,x", ["z", "x"]),
        ("path,label|a.png,-1|b.png,1|c.png,1", ["-1", "1", "1"]),
        ("path,label|a.png,-1|b.png,0|c.png,+1", ["-1", "0", "+1"]),
        ("path,label|a.png,-1.0|b.png,0.0|c.png,2.0", [None, "0", "2"]),
        ("path,label|a.png,NA|b.png,0|c.png,1", [None, "0", "1"]),
        ("path,label|a.png,NA|b.png,EU", ["NA", "EU"]),
        ("path,label|a.png,01|b.png,1|c.png,001", ["01", "1", "001"]),
        ('path,label,note|a.png,x,"two|lines"|b.png,5" nail,', ["x", '5" nail']),
    ],
)
def test_table_dialects(text, expected):
    assert read_labels(write_table(text)) == dict(zip(["a.png", "b.png", "c.png"], expected, strict=False))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('path,label|a.png,"x|b.png,y|c.png,y', "Row 2"),
        ('path,label|a.png,x|b.png,"y|c.png,y"', "Row 3"),
        ('path,label,note|a.png,x,"oh|b.png,y,|c.png,y,', "Row 2"),
        ('path,label|"a.png,x|b.png,y', "Row 2"),
        ('path,"label|a.png,x|b.png,y', "Row 1"),
        ('id,label|a,"x|b,y', "Row 2"),
        ('path,label|a.png,x|b.png,"y' + "|c.png,y" * 20_000, "Row 3"),
        ("path,label|,x|b.png,y", "Row 2"),
        ("filename,x,z|a.png,1,0|b.png,1,1", "Row 3"),
        ("filename,x,z|a.png,1,0|b.png,0,1|c.png,0,1|Total,1,2", "Row 5"),
        ("path,class,category|a.png,x,u|b.png,y,u", "'class', 'category'"),
        ("left,right|a.png,b.png", "'left', 'right'"),
        ("path,label|a.png,-1|b.png,0|c.png,1", "-1 could mark"),
        ("path,label|a.png,x|a.png,y", "Rows 2 and 3"),
    ],
    ids=lambda value: value[:40],
)
def test_invalid_or_ambiguous_table_is_rejected_with_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        read_labels(write_table(text))


def test_labelled_rows_keep_their_row_numbers():
    file = write_table('My labels;;|path;suggestion;Label|a.png;"x|or y";-1|;;|b.png;y;|mnist/test/00001;y;01')
    assert read_table(Path(file)).parse_rows() == [
        (3, "a.png", "-1"),
        (5, "b.png", None),
        (6, "mnist/test/00001", "01"),
    ]
