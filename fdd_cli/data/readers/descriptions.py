"""The text of each class for zero-shot classification: its name, or its row in the `--descriptions` table."""

from collections.abc import Sequence
from pathlib import Path

from fdd_cli.data.classes import NameMatcher
from fdd_cli.data.readers.columns import normalize_header
from fdd_cli.data.readers.delimited import ParsedTable, TableSchema, has_header, parse_delimited
from fdd_cli.utils.errors import InputError, make_unknown_name_error
from fdd_cli.utils.files import read_text
from fdd_cli.utils.text import format_list

#: The text encoder reads 64 tokens, and would silently truncate a longer description.
MAX_CHARACTERS = 200
MAX_NAMED_CLASSES = 2000
_MAX_BYTES = 2**22
_CLASS_HEADERS = ("class", "classname", "label", "labelname", "name", "category", "folder", "code")
_DESCRIPTION_HEADERS = ("description", "descriptions", "desc", "text", "prompt", "caption", "definition")
_FORMAT_HINT = "Each row needs a class, then its description."


def check_descriptions_file(file: Path) -> None:
    if not file.is_file():
        raise InputError(f"The descriptions file {file} does not exist. Check the path.")
    if file.suffix.lower() not in (".csv", ".tsv", ".txt") or file.stat().st_size > _MAX_BYTES:
        raise InputError(f"--descriptions takes a .csv or .tsv table of up to 4 MiB, and got {file}. {_FORMAT_HINT}")


def get_class_texts(classes: Sequence[str], descriptions: str | None) -> list[str]:
    """Return each class's text from the `descriptions` file, or else its name with spaces for underscores."""
    if len(classes) > MAX_NAMED_CLASSES:
        raise InputError(
            f"The names of up to {MAX_NAMED_CLASSES:,} classes can be read, and there are {len(classes):,}. "
            "Add --no-names."
        )
    description_by_class = _read_descriptions(Path(descriptions), classes) if descriptions else {}
    return [description_by_class.get(name) or name.replace("_", " ") for name in classes]


def _read_descriptions(file: Path, classes: Sequence[str]) -> dict[str, str]:
    matcher = NameMatcher(classes)
    schema = TableSchema(lambda cell: bool(matcher.find(cell)), _CLASS_HEADERS, _DESCRIPTION_HEADERS)
    table = parse_delimited(file, read_text(file), schema, is_table=True)
    if table is None:
        raise InputError(f"{file} describes none of the source's classes, such as '{classes[0]}'. {_FORMAT_HINT}")
    if not table.header_row and _is_header(table.rows[0][1]):  # A header cell is also a class name.
        table = ParsedTable(table.rows[0], table.rows[1:])
    width = max(map(len, [table.header, *(row for _, row in table.rows)]))
    columns = [[row[i] if i < len(row) else "" for _, row in table.rows] for i in range(width)]
    class_index = _find_class_column(file, table.header, columns, matcher)
    texts = _select_description_column(file, table, columns, class_index)
    descriptions: dict[str, str] = {}
    for (number, _), class_cell, text in zip(table.rows, columns[class_index], texts, strict=True):
        name, location = matcher.find(class_cell), f"Row {number} of {file}"
        if name is None and class_cell.startswith("# "):
            continue
        if name is None:
            raise InputError(f"{location}: {make_unknown_name_error('class', class_cell, classes)}")
        if name in descriptions:
            raise InputError(f"{location} describes '{name}' again. Keep one row for each class.")
        descriptions[name] = " ".join(text.split())
        if len(descriptions[name]) > MAX_CHARACTERS:
            raise InputError(f"{location} is longer than {MAX_CHARACTERS} characters, which is the limit. Shorten it.")
    # An unrecognised header may be the first data row, with a misspelt class.
    is_recognised = has_header(table.header, _CLASS_HEADERS + _DESCRIPTION_HEADERS)
    if table.header_row and not is_recognised and len(descriptions) < len(classes):
        error = make_unknown_name_error("class", table.header[class_index], classes)
        remedy = "If that row is a header, name the columns 'class' and 'description'."
        raise InputError(f"Row {table.header_row[0]} of {file}: {error} {remedy}")
    if not any(descriptions.values()):
        raise InputError(f"{file} has no descriptions. {_FORMAT_HINT}")
    return descriptions


def _is_header(cells: list[str]) -> bool:
    return has_header(cells, _CLASS_HEADERS) and has_header(cells, _DESCRIPTION_HEADERS)


def _find_class_column(file: Path, header: list[str], columns: list[list[str]], matcher: NameMatcher) -> int:
    """Return the index of the column with a class header, or else of the one that names the most classes."""
    matches = [[matcher.find(cell) for cell in column] for column in columns]
    counts = [sum(map(bool, column)) for column in matches]
    indices = [i for i, title in enumerate(header) if normalize_header(title) in _CLASS_HEADERS and counts[i]]
    best, *others = sorted(indices or range(len(columns)), key=lambda i: -counts[i])
    if tied := [i for i in others if counts[i] == counts[best] and matches[i] != matches[best]]:
        raise InputError(
            f"Columns {best + 1} and {tied[0] + 1} of {file} could both hold the classes. "
            "Add the header 'class' to the right one, and to no other."
        )
    return best


def _select_description_column(file: Path, table: ParsedTable, columns: list[list[str]], class_index: int) -> list[str]:
    """Return the column with a description header, or else the only other column of text."""
    keys = list(map(normalize_header, table.header))
    if name := next((name for name in _DESCRIPTION_HEADERS if name in keys), None):
        return columns[keys.index(name)]
    indices = [i for i, column in enumerate(columns) if i != class_index and any(column)]
    indices = [i for i in indices if not all(cell.isdecimal() for cell in columns[i] if cell)] or indices
    if len(indices) > 1:
        number = next(number for (number, _), cell in zip(table.rows, columns[indices[1]], strict=True) if cell)
        raise InputError(
            f"Row {number} of {file} could have its description in columns {format_list(str(i + 1) for i in indices)}. "
            "Quote a description that holds the separator, or add the header 'description' to the right column."
        )
    return columns[indices[0]] if indices else [""] * len(table.rows)
