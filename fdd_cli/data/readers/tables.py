"""Parsing of list files: `path label` lines, CSV, TSV, JSON or JSON Lines."""

import json
import re
from collections.abc import Callable
from pathlib import Path

from fdd_cli.data.dataset import check_image_count
from fdd_cli.data.images.formats import is_image_name
from fdd_cli.data.readers.columns import ID_HEADERS, LABEL_HEADERS, PATH_HEADERS, ListTable, NumberedRow
from fdd_cli.data.readers.delimited import TableSchema, has_header, parse_delimited
from fdd_cli.data.readers.label_studio import flatten_task
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.files import read_text

MAX_LIST_BYTES = 2**30


def read_table(file: Path, path_pattern: "re.Pattern[str] | None" = None) -> ListTable:
    """Parse `file` and find its path column. `path_pattern` matches paths that are not image file names."""
    suffix = file.suffix.lower()
    if suffix not in ("", ".txt", ".csv", ".tsv", ".lst", ".list", ".json", ".jsonl"):
        raise InputError(
            f"{file} is not a domain. Give a directory of images, or a list as .txt, .csv, .tsv, .json or .jsonl "
            "(unpack an archive, and save a workbook as CSV)."
        )
    if file.stat().st_size > MAX_LIST_BYTES:
        raise InputError(f"{file} is larger than 1 GiB, which is the limit for a list. Use a sample of its lines.")
    text = read_text(file)
    check_image_count(text.count("\n") - 1, file)

    def is_image_cell(cell: str) -> bool:
        return is_image_name(cell) or bool(path_pattern and path_pattern.fullmatch(cell))

    schema = TableSchema(is_image_cell, PATH_HEADERS, LABEL_HEADERS, fallback_key_headers=ID_HEADERS)
    if suffix in (".json", ".jsonl"):
        table = _parse_json(file, text, is_image_cell)
    elif parsed := parse_delimited(file, text, schema, is_table=suffix in (".csv", ".tsv")):
        table = ListTable.from_rows(file, parsed.header, parsed.rows, is_image_cell)
    else:
        table = _parse_plain_list(file, text, is_image_cell)
    if not table.rows:
        raise InputError(f"{file} lists no images. Each line needs an image's path, then its label if it has one.")
    return table


def _load_json(text: str) -> object:
    """Return the parsed value, or None if `text` is not valid JSON."""
    try:
        return json.loads(text, parse_constant=lambda _: None)
    except (ValueError, RecursionError):
        return None


def _parse_json(file: Path, text: str, is_image_cell: Callable[[str], bool]) -> ListTable:
    """Parse JSON Lines, or a JSON array of objects. Rows are numbered by line or by position in the array."""
    if file.suffix.lower() == ".jsonl":
        unit, values = "Line", [(n, _load_json(line)) for n, line in enumerate(text.split("\n"), 1) if line.strip()]
    elif isinstance(array := _load_json(text), list):
        unit, values = "Item", list(enumerate(array, 1))
    else:
        raise InputError(f"{file} is not a JSON array with an object for each image. Export the list as CSV.")
    records = []
    for number, value in values:
        if not isinstance(value, dict):
            raise InputError(f"{unit} {number} of {file} is not a JSON object. Correct or delete it.")
        try:
            records += [(number, record) for record in flatten_task(value)]
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{unit} {number} of {file} is not a valid Label Studio task. Export it again.") from error
    header = list(dict.fromkeys(key for _, record in records for key in record))
    body = [(number, [_format_cell(record.get(key)) for key in header]) for number, record in records]
    return ListTable.from_rows(file, header, body, is_image_cell)


def _parse_plain_list(file: Path, text: str, is_image_cell: Callable[[str], bool]) -> ListTable:
    body: list[NumberedRow] = []
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        # The path ends at the last word that names an image, so that both path and label may hold spaces.
        ends = [word.end() for word in re.finditer(r"\S+", line) if is_image_cell(word[0].strip('"'))]
        if ends:
            body.append((number, [line[: ends[-1]].strip('"'), line[ends[-1] :].strip().strip('"')]))
        elif line and not line.startswith("#") and (body or not has_header([line, *line.split()[:1]], PATH_HEADERS)):
            raise InputError(
                f"Line {number} of {file} names no image: {line[:80]!r}. Write each line as an image's path, "
                "then its label; or in a table, give the column of paths the header 'path'."
            )
    return ListTable(file, ["path", "label"], body, 0)


def _format_cell(value: object) -> str:
    if isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else None
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False)
    return "" if value is None else str(value).strip()
