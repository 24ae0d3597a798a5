"""The format of a labels file: `path` and `label`, and the `image_id` and `selection` columns that fdd adds."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from fdd_cli.data.annotations.annotation_set import Selection
from fdd_cli.data.dataset import Sample
from fdd_cli.data.readers.columns import normalize_header
from fdd_cli.data.readers.tables import read_table
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.files import to_csv
from fdd_cli.utils.outputs import OutputFile
from fdd_cli.utils.text import format_list

ARRAY_IMAGE = re.compile(r"\w+/\w+/\d{5,}")
# Both start with a letter, so that a spreadsheet does not read them as numbers or dates.
_IMAGE_ID = re.compile(r"id-[0-9a-f]{16}")
_QUERY = re.compile(r"query-([0-9a-f]{6})-([1-9]\d{0,8})")
_DECLARED_SELECTIONS: dict[str, Selection] = {"random": "random", "user": "user"}


class LabelRow(NamedTuple):
    #: The 1-based row number, as a spreadsheet displays it.
    number: int
    path: str
    label: str | None
    image_id: str | None
    #: What the `selection` column declares: a selection, or a query round's ID and the image's rank in it.
    selection: Selection | None
    query: tuple[str, int] | None
    #: Every cell, by its header.
    cells: dict[str, str]


def format_image_id(fingerprint: bytes) -> str:
    return f"id-{fingerprint[:8].hex()}"


def format_queries(queries: Sequence[Sample]) -> list[str]:
    """Return the `selection` cell of each query. The first query identifies the round, so a longer round extends it."""
    return [f"query-{queries[0].fingerprint[-3:].hex()}-{rank}" for rank in range(1, len(queries) + 1)]


def format_row_numbers(rows: Sequence[LabelRow]) -> str:
    return f"Row{'s' * (len(rows) > 1)} {format_list(str(row.number) for row in rows)}"


def format_query_file(queries: Sequence[Sample], suggestions: Sequence[str]) -> str:
    rows = (
        (sample.path, "", suggestion, query, format_image_id(sample.fingerprint))
        for sample, suggestion, query in zip(queries, suggestions, format_queries(queries), strict=True)
    )
    return to_csv(["path", "label", "suggestion", "selection", "image_id"], rows, for_spreadsheet=True)


def read_all_rows(file: Path) -> list[LabelRow]:
    """Read the rows of `file`, labelled or blank."""
    if not file.is_file():
        raise InputError(f"{file} is not a file. Give --labels a table of path and label, as `fdd label` writes one.")
    if file.suffix.lower() in (".xlsx", ".xls", ".ods", ".numbers"):
        raise InputError(f"{file} is a workbook. Save it as 'CSV UTF-8', and give that file.")
    table = read_table(file, ARRAY_IMAGE)
    # If the label column was deleted, none of fdd's other columns may be inferred to hold the labels.
    has_ids = any(map(_IMAGE_ID.fullmatch, table.rows[0][1]))
    labelled = table.parse_rows(infer_column=not has_ids and "suggestion" not in map(normalize_header, table.header))
    rows = []
    for row, (_, values) in zip(labelled, table.rows, strict=True):
        cells = dict(zip(table.header, values, strict=False))
        by_key = {normalize_header(title): cell.lower() for title, cell in cells.items()}
        # Users' own tables have columns of these names too, so a value in another form is ignored.
        image_id = by_key["imageid"] if _IMAGE_ID.fullmatch(by_key.get("imageid", "")) else None
        selection = by_key.get("selection", "")
        # A rank without an image ID was copied into a row that the user added.
        query = (match[1], int(match[2])) if image_id and (match := _QUERY.fullmatch(selection)) else None
        if not row.path.startswith("# "):
            rows.append(LabelRow(*row, image_id, _DECLARED_SELECTIONS.get(selection), query, cells))
    return rows


def read_label_rows(file: Path) -> list[LabelRow]:
    """Read the rows of a file that must hold a label. Call this before any slow computation."""
    rows = read_all_rows(file)
    if not any(row.label for row in rows):
        raise InputError(f"{file} has no labels. Fill in its 'label' column, and save it as CSV.")
    return rows


def require_no_labels(file: Path) -> None:
    """Raise if `file` holds labels, or cannot be parsed and so might hold labels."""
    if not file.is_file() or not file.stat().st_size:
        return
    try:
        cause = "has labels in it" if any(row.label for row in read_all_rows(file)) else None
    except InputError:
        cause = "exists, and may have labels in it"
    if cause:
        raise _build_overwrite_error(file, cause)


def open_output(path: str | Path, overwrite: bool) -> OutputFile:
    """Return the `OutputFile` at `path`. Raise if it is a labels file, but not if it holds predictions."""
    output = OutputFile.from_path(path, overwrite)
    try:
        rows = read_all_rows(output.path) if overwrite else []
    except InputError:
        rows = []
    if any(row.label for row in rows) and "confidence" not in rows[0].cells:
        raise _build_overwrite_error(output.path, "has labels in it")
    return output


def _build_overwrite_error(file: Path, cause: str) -> InputError:
    return InputError(f"{file} {cause}, and those are never overwritten. Give --out another name.")
