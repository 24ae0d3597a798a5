"""Parse delimited text as spreadsheets save it: find the delimiter, the header and the data rows."""

import csv
import io
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, zip_longest
from pathlib import Path

from fdd_cli.data.readers.columns import NON_LABEL_HEADERS, NumberedRow, normalize_header
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.files import unescape_cell

_PREVIEW_ROW_COUNT = 200
_PREVIEW_LENGTH = 2**18
_SEP_DIRECTIVE = re.compile(r'"?sep=([^\n"])"?\1* *\n', re.IGNORECASE)


#: The comma-separated cells of column A, and the cells of the adjacent columns.
_NestedRow = tuple[list[str], list[str]]


@dataclass(frozen=True)
class TableSchema:
    """A table that maps keys (image paths or class names) to values (labels or descriptions)."""

    is_key: Callable[[str], bool]
    key_headers: tuple[str, ...]
    #: In order of precedence.
    value_headers: tuple[str, ...]
    #: Headers that identify the key column when no cell satisfies `is_key`.
    fallback_key_headers: tuple[str, ...] = ()


@dataclass(frozen=True)
class ParsedTable:
    #: None if the file has no header.
    header_row: NumberedRow | None
    rows: list[NumberedRow]

    @property
    def header(self) -> list[str]:
        return self.header_row[1] if self.header_row else []


def parse_delimited(file: Path, text: str, schema: TableSchema, is_table: bool) -> ParsedTable | None:
    """Parse `text`, the content of `file`. Return None if no delimiter gives a table that matches `schema`.

    Unless `is_table` is set or the text starts with Excel's `sep=` directive, the text may be a plain list.
    """
    delimiters = "\t;,"
    if directive := _SEP_DIRECTIVE.match(text):
        delimiters, text, is_table = directive[1], text[directive.end() :], True
    parser = _Parser(file, text, schema)
    return parser.parse_nested(delimiters) or parser.parse_flat(delimiters, is_table)


def has_header(cells: list[str], headers: tuple[str, ...]) -> bool:
    return any(normalize_header(cell) in headers for cell in cells)


def _clean_cells(cells: list[str]) -> list[str]:
    return [unescape_cell(cell.strip()) for cell in cells]


def _split_commas(cell: str) -> list[str]:
    return next(csv.reader([cell.replace("\n", " ")]), [])


@dataclass
class _Parser:
    file: Path
    text: str
    schema: TableSchema

    def parse_flat(self, delimiters: str, is_table: bool) -> ParsedTable | None:
        previews = {d: list(islice(self._iter_rows(d, validate=False), _PREVIEW_ROW_COUNT)) for d in delimiters}
        key_indices = {d: [i for i, (_, row) in enumerate(previews[d]) if self._has_key(row)] for d in delimiters}
        for delimiter in sorted(delimiters, key=lambda d: -len(key_indices[d])):
            rows = [row for _, row in previews[delimiter]]
            if not key_indices[delimiter] or len(rows[first_index := key_indices[delimiter][0]]) < 2:
                continue
            preamble = [i for i in range(first_index) if len(rows[i]) > 1]
            named = [i for i in preamble if has_header(rows[i], self.schema.key_headers)]
            if is_table or named or delimiter == "\t" or self._is_delimited_row(rows[first_index]):
                multi_cell = [i for i in preamble if sum(map(bool, rows[i])) > 1]
                return self._build_table(delimiter, next(reversed(named or multi_cell), None), first_index)
        if is_table and not any(key_indices.values()):
            # Kaggle's tables often name images without their extension.
            for min_width in (2, 1):
                for delimiter, preview in reversed(previews.items()):
                    for i, (_, row) in enumerate(preview):
                        if len(row) >= min_width and has_header(row, self.schema.fallback_key_headers):
                            return self._build_table(delimiter, i, i + 1)
        return None

    def parse_nested(self, delimiters: str) -> ParsedTable | None:
        """Parse a comma-separated table that a spreadsheet loaded into column A and saved with another delimiter.

        Values typed in the adjacent columns are merged into the table's value column.
        """
        for delimiter in (d for d in "\t;" if d in delimiters):
            preview = [row for _, row in islice(self._iter_raw_rows(delimiter, validate=False), _PREVIEW_ROW_COUNT)]
            for index, row in enumerate(preview):
                if self._has_key(_clean_cells(row)):
                    break
                header = _clean_cells(_split_commas(row[0])) if row else []
                key_indices = [i for i, cell in enumerate(header) if normalize_header(cell) in self.schema.key_headers]
                if len(header) > 1 and key_indices:
                    body = [self._split_nested_row(cells, header, delimiter) for cells in preview[index + 1 :]]
                    body = [(inner, outer) for inner, outer in body if len(inner) == len(header)]
                    body = [(inner, outer) for inner, outer in body if self._has_key([inner[i] for i in key_indices])]
                    if self._is_nested(header, row[1:], body, delimiter):
                        return self._merge_nested(delimiter, index, header)
        return None

    def _has_key(self, cells: list[str]) -> bool:
        return any(map(self.schema.is_key, cells))

    def _is_delimited_row(self, cells: list[str]) -> bool:
        """Distinguish `key,value` and `index,key,value` from a plain list's path that contains the delimiter."""
        has_index = len(cells) > 2 and cells[0].isdecimal()
        return self.schema.is_key(cells[has_index])

    def _iter_raw_rows(self, delimiter: str, validate: bool = True, skip_spaces: bool = False) -> Iterator[NumberedRow]:
        """Yield unstripped cells. With `validate`, raise if an unclosed quotation mark consumes later rows."""
        number = 0
        reader = csv.reader(io.StringIO(self.text), delimiter=delimiter, skipinitialspace=skip_spaces)
        # csv.Error means that a cell exceeds csv.field_size_limit().
        with suppress(csv.Error):
            for row in reader:
                later = (line.split(delimiter) for cell in row if "\n" in cell for line in cell.split("\n")[1:])
                if validate and any(self._resembles_row(cells, len(row)) for cells in later):
                    break
                number += 1
                yield number, row
            else:
                return
        if validate:
            raise InputError(f"Row {number + 1} of {self.file} has an unclosed quotation mark. Close or delete it.")

    def _iter_rows(self, delimiter: str, validate: bool = True) -> Iterator[NumberedRow]:
        for number, row in self._iter_raw_rows(delimiter, validate, skip_spaces=True):
            # A spreadsheet that holds a whole comma-separated line in one cell may quote it.
            if delimiter == "," and len(row) == 1 and "," in row[0] and not self.schema.is_key(row[0].strip()):
                inner = _clean_cells(_split_commas(row[0]))
                if self._has_key(inner) or has_header(inner, self.schema.key_headers):
                    yield number, inner
                    continue
            yield number, _clean_cells(row)

    def _resembles_row(self, cells: list[str], width: int) -> bool:
        return len(cells) > 1 and (len(cells) == width > 2 or self._has_key([cell.strip(' "') for cell in cells]))

    def _build_table(self, delimiter: str, header_index: int | None, first_index: int) -> ParsedTable:
        rows = list(self._iter_rows(delimiter))
        if header_index is None:
            return self._filter_rows(None, rows[first_index:])
        return self._filter_rows(rows[header_index], rows[header_index + 1 :])

    def _filter_rows(self, header_row: NumberedRow | None, rows: list[NumberedRow]) -> ParsedTable:
        """Drop empty rows, repeated headers and Markdown fences, and reject rows that are wider than the header."""
        header = header_row[1] if header_row else []
        body = [(number, row) for number, row in rows if any(row) and row != header and row[0] != "```"]
        for number, row in body:
            if header and any(row[len(header) :]):
                raise InputError(
                    f"Row {number} of {self.file} has more cells than the header: {row}. Quote any cell that holds the "
                    "separator, or delete the row."
                )
        return ParsedTable(header_row, body)

    def _split_nested_row(self, cells: list[str], header: list[str], delimiter: str) -> _NestedRow:
        # The spreadsheet also split the line at any `delimiter` inside a path or a class name.
        splits = ((end, _split_commas(delimiter.join(cells[:end]))) for end in range(1, len(cells) + 1))
        complete = (split for split in splits if len(split[1]) >= len(header))
        end, inner = next(complete, None) or (1, _split_commas("".join(cells[:1])))
        # Loading removes the quotes around a leading key that contains commas.
        key_width = len(inner) - len(header) + 1
        if key_width > 1 and not self.schema.is_key(inner[0]) and self.schema.is_key(",".join(inner[:key_width])):
            inner[:key_width] = [",".join(inner[:key_width])]
        return _clean_cells(inner), _clean_cells(cells[end:])

    def _is_nested(self, header: list[str], outer_header: list[str], body: list[_NestedRow], delimiter: str) -> bool:
        """Distinguish a nested table from a comma-separated table whose last cells contain `delimiter`."""
        has_outer_cells = any(outer for _, outer in body)
        if outer_header:
            return has_outer_cells or (bool(body) and not any(outer_header))
        if not has_outer_cells:
            keys = (inner[0] for inner, _ in body if "," in inner[0] and self.schema.is_key(inner[0]))
            start = self.text[:_PREVIEW_LENGTH]
            return delimiter == ";" and any(f"\n{key}," in start and f'"{key}"' not in start for key in keys)
        if (value_index := self._find_value_index(header)) is None:
            return False
        # These two are the last columns of the files that fdd writes for labelling.
        last_header = normalize_header(header[-1])
        if last_header == "suggestion":
            return not any(inner[value_index] for inner, _ in body)
        return last_header == "imageid"

    def _find_value_index(self, header: list[str]) -> int | None:
        keys = list(map(normalize_header, header))
        return next((keys.index(name) for name in self.schema.value_headers if name in keys), None)

    def _merge_nested(self, delimiter: str, header_index: int, inner_header: list[str]) -> ParsedTable:
        (header_number, header_cells), *raw_rows = islice(self._iter_raw_rows(delimiter), header_index, None)
        split_rows = {number: self._split_nested_row(cells, inner_header, delimiter) for number, cells in raw_rows}
        split_rows = {number: row for number, row in split_rows.items() if row[0] != inner_header}
        self._filter_rows((header_number, inner_header), [(n, inner) for n, (inner, _) in split_rows.items()])
        width = len(inner_header)
        outer_columns = zip_longest(_clean_cells(header_cells[1:]), *(o for _, o in split_rows.values()), fillvalue="")
        header = inner_header + [column[0] for column in outer_columns]
        rows = [
            (number, (inner + [""] * width)[:width] + outer + [""] * (len(header) - width - len(outer)))
            for number, (inner, outer) in split_rows.items()
        ]
        if (value_index := self._find_value_index(inner_header)) is not None:
            merged = self._select_value_columns(header, rows, width, value_index)
            for number, row in rows:
                values = list(dict.fromkeys(row[i] for i in (value_index, *merged) if row[i]))
                if len(values) > 1:
                    raise InputError(
                        f"Row {number} of {self.file} has two values for '{header[value_index]}': '{values[0]}' and "
                        f"'{values[1]}'. Delete one, or add the header 'notes' to a column that holds notes."
                    )
                row[value_index] = values[0] if values else ""
            kept = [i for i in range(len(header)) if i not in merged]
            header, rows = [header[i] for i in kept], [(number, [row[i] for i in kept]) for number, row in rows]
        return self._filter_rows((header_number, header), rows)

    def _select_value_columns(
        self, header: list[str], rows: list[NumberedRow], inner_width: int, value_index: int
    ) -> list[int]:
        """Return the indices of the outer columns that hold values for the column at `value_index`."""
        outer = range(inner_width, len(header))
        filled = [i for i in outer if any(row[i] for _, row in rows)]
        selected = [i for i in outer if normalize_header(header[i]) in self.schema.value_headers]
        selected = selected or [i for i in outer if not header[i]]
        if any(i in filled for i in selected) or any(row[value_index] for _, row in rows):
            return selected
        # No value is given anywhere else, so the column has a header of the user's choice.
        return selected + [i for i in filled if not NON_LABEL_HEADERS.fullmatch(normalize_header(header[i]))]
