import json
import tempfile
from pathlib import Path
from urllib.parse import quote

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fdd_cli.data.readers.tables import read_table
from fdd_cli.utils.errors import InputError
from tests.support.files import create_empty_files, write_rows
from tests.support.layouts import read_labels


def write_export(file, records, column="choice"):
    """Write (URL, choice) records in the Label Studio format that the stem of `file` names."""
    flat = [
        {"annotation_id": i, "annotator": 1, column: choice, "id": i, "image": url, "lead_time": i + 0.5}
        for i, (url, choice) in enumerate(records, 1)
    ]
    if file.suffix == ".csv":
        return write_rows(file, [list(flat[0]), *(record.values() for record in flat)])
    tasks = []
    for url, choice in records:
        result = {"type": "choices", "from_name": column, "value": {"choices": [choice]}}
        annotations = [{"was_cancelled": not choice, "result": [result] if choice else []}]
        tasks.append({"id": len(tasks), "data": {"image": url}, "annotations": annotations, "predictions": []})
    file.write_text(json.dumps(flat if file.stem == "min" else tasks))
    return file


@pytest.mark.parametrize("name", ["export.csv", "min.json", "full.json"])
@pytest.mark.parametrize("column", ["choice", "species"])
@pytest.mark.parametrize(
    ("url", "stored"),
    [
        ("/data/local-files/?d=images/caf%C3%A9%20{}.jpg", "images/café {}.jpg"),
        ("http://localhost:8080/data/local-files/?d=home/ann/images/a{}.jpg", "images/a{}.jpg"),
        ("/data/upload/1/7c3e000{0}-photo_{0}.jpg", "images/photo ({}).jpg"),
        ("/data/upload/1/7c3e000{0}-photo.jpg", "upload/1/7c3e000{}-photo.jpg"),
    ],
)
def test_label_studio_exports_resolve(name, column, url, stored):
    choices = ["cat", "dog", ""]
    create_empty_files(*map(stored.format, range(3)))
    write_export(Path(name), [(url.format(i), choice) for i, choice in enumerate(choices)], column)
    assert read_labels(name) == {stored.format(i): choice or None for i, choice in enumerate(choices)}


@given(st.text(st.sampled_from("a é%+&#?=,;猫"), max_size=8))
def test_table_rows_hold_decoded_paths(stem):
    urls = [f"/data/local-files/?d={quote(f'images/x{stem}.jpg')}", f"/data/upload/3/0a1b2c3d-{quote(stem)}x.jpg"]
    with tempfile.TemporaryDirectory() as directory:
        rows = read_table(write_export(Path(directory, "export.csv"), [(url, "cat") for url in urls])).parse_rows()
    assert [row.path for row in rows] == [f"images/x{stem}.jpg", f"{stem}x.jpg"]


@pytest.mark.parametrize(
    ("files", "choice", "message"),
    [
        (["a/1.jpg"], '{"choices": ["cat", "dog"]}', r"Row 2 .* several classes \(cat, dog\)"),
        (["a/1.jpg"], '[{"x": 1, "rectanglelabels": ["cat"]}]', "Row 2 .* not a class"),
        (["a/1.jpg", "b/1.jpg"], "cat", "could be a/1.jpg, b/1.jpg"),
        ([], "cat", "upload prefix"),
    ],
)
def test_invalid_label_studio_rows_are_rejected(files, choice, message):
    create_empty_files(*files)
    write_export(Path("export.csv"), [("/data/upload/1/0a1b2c3d-1.jpg", choice)])
    with pytest.raises(InputError, match=message):
        read_labels("export.csv")
