from pathlib import Path

import pytest

from tests.support.cli import run_fdd
from tests.support.files import create_empty_files
from tests.support.layouts import list_samples, read_labels, write_table


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("l.txt", "cat/a, 1.jpg 7\ndog/b.jpg 3\n"),
        ("l.txt", "cat\\a, 1.jpg\t7\r\n\r\ndog\\b.jpg\t3"),
        ("l.txt", "path label\n# note\ncat/a, 1.jpg  cat \ndog/b.jpg dog"),
        ("l.txt", "D:\\data\\cat\\a, 1.jpg 0\nD:\\data\\dog\\b.jpg 1"),
        ("l.csv", '\ufeffpath,label\r\n"cat/a, 1.jpg",cat\r\ndog/b.jpg,dog\r\n,\r\n'),
        ("l.csv", "sep=;\nMy images;;\nid;Class;File Name\n1;cat;cat/a, 1.jpg\n2;dog;dog/b.jpg"),
        ("l.csv", '"cat/a, 1.jpg", 1.0\ndog/b.jpg, 2.0'),
        ("l.tsv", "species\timage\ncat\tcat/a, 1.jpg\ndog\tdog/b.jpg"),
    ],
)
def test_list_file_dialects(name, text):
    create_empty_files("d/cat/a, 1.jpg", "d/dog/b.jpg")
    Path("d", name).write_bytes(text.encode())
    assert list_samples(f"d/{name}") == [("a, 1.jpg", "cat"), ("b.jpg", "dog")]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("l.csv", b"file,x,y2\na.jpg,1,2", "Give only the right one"),
        ("l.csv", b"path,label\na.jpg,cat\n,dog", "Row 3"),
        ("l.csv", b"path,label\na.jpg,cat,dog", "Row 2"),
        ("l.csv", "a.jpg,café".encode("cp1252"), "UTF-8"),
        ("l.txt", b"a.jpg 1\nwhat 2", "Line 2"),
        ("l.txt", b"/gone/b.jpg 1", "--data-root"),
        ("l.txt", b"", "lists no images"),
        ("l.xlsx", b"PK", "as CSV"),
    ],
)
def test_invalid_list_is_rejected_with_the_cause(name, content, message):
    create_empty_files("a.jpg")
    Path(name).write_bytes(content)
    run_fdd("data", "check", name).assert_error(message)


def test_hash_starts_a_comment_unless_it_starts_a_file_name():
    create_empty_files("#1.png", ".5.png")
    file = write_table("# see a.png|#1.png x|#b.png y|.5.png y|#gone.png x", "l.txt")
    assert read_labels(file) == {"#1.png": "x", ".5.png": "y", "#gone.png": "x"}
