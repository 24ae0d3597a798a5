"""Detection of the columns of a table that hold the paths and the labels."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fdd_cli.data.readers.label_studio import METADATA_HEADERS, decode_choices, decode_image_url, is_upload_url
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.text import format_list

PATH_HEADERS = ("path", "filepath", "imagepath", "image", "file", "filename", "imagename", "imagefile", "img", "fname")
ID_HEADERS = (*PATH_HEADERS, "imageid", "imgid", "imgname", "fileid", "idcode", "id", "name")
LABEL_HEADERS = ("label", "class", "classname", "category", "labels", "labelname", "target", "classid", "y", "choice")
#: Row numbers as pandas writes them, splits, captions and notes.
NON_LABEL_HEADERS = re.compile(r"unnamed\d+|index|level0|id|split|k?fold|text|caption|prompt|notes?|comments?")
_BOOLEANS = {"1": True, "1.0": True, "true": True, "0": False, "0.0": False, "false": False, "": False}


#: A 1-based row number, as a spreadsheet displays it, and the row's cells.
NumberedRow = tuple[int, list[str]]


class ListRow(NamedTuple):
    #: The 1-based row number as a spreadsheet displays it, or the line number in a plain list.
    number: int
    path: str
    label: str | None


class AmbiguousColumnsError(InputError):
    """Several columns could hold the labels."""


def normalize_header(cell: str) -> str:
    return re.sub(r"[\W_]", "", cell.lower())


@dataclass
class ListTable:
    """The cells of a list file, and the index of its path column."""

    file: Path
    #: Empty if the file has no header.
    header: list[str]
    rows: list[NumberedRow]
    path_column: int

    @classmethod
    def from_rows(
        cls, file: Path, header: list[str], rows: list[NumberedRow], is_image_cell: Callable[[str], bool]
    ) -> "ListTable":
        """Build a table, detecting the path column by its header or by `is_image_cell`."""
        table = cls(file, header, rows, 0)
        if not rows:
            return table
        matches = sorted({i for _, row in rows[:20] for i, cell in enumerate(row) if is_image_cell(cell)})
        named = [i for i in table._find_columns(ID_HEADERS) if i in matches or not matches]
        if not named and len(matches) != 1:
            problem = f"names images in {table._quote_titles(matches)}" if matches else "has no column of images"
            raise InputError(f"{file} {problem}. Give the column of paths the header 'path'.")
        table.path_column = (named or matches)[0]
        return table

    def _find_columns(self, names: tuple[str, ...]) -> list[int]:
        keys = list(map(normalize_header, self.header))
        return [i for name in names if name in keys for i, key in enumerate(keys) if key == name]

    def _get_column(self, i: int) -> list[str]:
        return [row[i] if i < len(row) else "" for _, row in self.rows]

    def _get_title(self, i: int) -> str:
        return self.header[i] if i < len(self.header) else ""

    def _quote_titles(self, columns: list[int]) -> str:
        return format_list(f"'{self._get_title(i)}'" if self._get_title(i) else f"column {i + 1}" for i in columns)

    def parse_rows(self, infer_column: bool = True, keep_upload_prefix: bool = False) -> list[ListRow]:
        """Return each row's path and label. With `infer_column`, a sole other column holds the labels under any header.

        Label Studio's URLs are decoded to paths. An upload's random prefix is removed unless `keep_upload_prefix`.
        """
        rows = []
        paths, labels = self._get_column(self.path_column), self._extract_labels(infer_column)
        for (number, cells), path, label in zip(self.rows, paths, labels, strict=True):
            if not path:
                raise InputError(f"Row {number} of {self.file} has no path: {cells}. Give it one, or delete the row.")
            if "\n" in path + label:
                raise InputError(f"Row {number} of {self.file} has an unclosed quotation mark. Close or delete it.")
            choices = decode_choices(label)
            if choices is None or len(choices) > 1:
                problem = f"several classes ({format_list(choices)})" if choices else "a label that is not a class"
                raise InputError(f"Row {number} of {self.file} has {problem}. Give each image one class.")
            path = decode_image_url(path, keep_upload_prefix).replace("\\", "/")
            rows.append(ListRow(number, path, "".join(choices) or None))
        return rows

    def has_upload_urls(self) -> bool:
        return any(map(is_upload_url, self._get_column(self.path_column)))

    def get_class_names_by_index(self) -> dict[str, str]:
        """Return the class name of each integer label, if the table has a column for both."""
        columns = [self._get_column(i) for i in self._find_columns(LABEL_HEADERS) if i != self.path_column]
        numeric = [all(cell.isdecimal() for cell in column if cell) for column in columns]
        if True in numeric and False in numeric:
            numbers, names = columns[numeric.index(True)], columns[numeric.index(False)]
            if _is_one_to_one(numbers, names):
                return {number: name for number, name in zip(numbers, names, strict=True) if number}
        return {}

    def _extract_labels(self, infer_column: bool) -> list[str]:
        named = [i for i in self._find_columns(LABEL_HEADERS) if i != self.path_column]
        if label_columns := [i for i in named if normalize_header(self.header[i]) == "label"]:
            return self._select_label_column(label_columns)
        candidates = self._find_label_candidates()
        titled = filter(self._get_title, candidates)
        flags = [i for i in titled if all(cell.lower() in _BOOLEANS for cell in self._get_column(i))]
        if len(flags) > 1:
            marks = [[i for i in flags if i < len(row) and _BOOLEANS[row[i].lower()]] for _, row in self.rows]
            # A one-hot column may be named `y` or `target`, and the table may have other metadata columns.
            is_one_hot = set(named) <= set(flags) and all(len(indices) == 1 for indices in marks)
            if (flags == candidates and not named) or is_one_hot:
                return self._decode_one_hot(flags, marks)
        if infer_column and not named and len(candidates) > 1:
            self._check_one_hot_values(candidates)
        columns = named or (candidates if infer_column else [])
        return self._select_label_column(columns) if columns else [""] * len(self.rows)

    def _find_label_candidates(self) -> list[int]:
        """Return the non-empty columns that are not paths, row indices or metadata."""
        filled = sorted({i for _, row in self.rows for i, cell in enumerate(row) if cell} - {self.path_column})
        if self._find_columns(("annotationid",)):
            filled = [i for i in filled if i not in self._find_columns((*METADATA_HEADERS, "id"))]
        columns = []
        for i in filled:
            cells, title = self._get_column(i), self._get_title(i)
            is_index = i < self.path_column and all(map(str.isdecimal, cells)) and len(set(cells)) == len(cells)
            is_boolean = all(cell.lower() in _BOOLEANS for cell in cells)
            if is_index and not title and (self.header or len(filled) > 1):
                continue
            is_flag = is_boolean and not is_index and len(filled) > 1
            if is_flag or not NON_LABEL_HEADERS.fullmatch(normalize_header(title)):
                columns.append(i)
        return columns

    def _check_one_hot_values(self, columns: list[int]) -> None:
        """Raise if `columns` are boolean except in a few rows, so that the error names a row and not the columns."""
        invalid = [[n for n, cell in enumerate(self._get_column(i)) if cell.lower() not in _BOOLEANS] for i in columns]
        if any(invalid) and all(4 * len(rows) <= len(self.rows) for rows in invalid):
            number, cells = self.rows[min(rows[0] for rows in invalid if rows)]
            raise AmbiguousColumnsError(
                f"Row {number} of {self.file} has values other than 0 and 1 in the classes' columns: "
                f"{format_list(cells)}. Correct or delete it, or give the label column the header 'label'."
            )

    def _select_label_column(self, columns: list[int]) -> list[str]:
        """Return the cells of the first of `columns`. Raise if the others are not equivalent label columns."""
        first, *rest = map(self._get_column, columns)
        is_named = columns[0] in self._find_columns(LABEL_HEADERS)
        if rest and not (is_named and all(_is_one_to_one(first, other) for other in rest)):
            raise AmbiguousColumnsError(
                f"{self.file} has several columns that could hold the labels: {self._quote_titles(columns)}. "
                "Give only the right one the header 'label'."
            )
        return first

    def _decode_one_hot(self, columns: list[int], marks: list[list[int]]) -> list[str]:
        names = {i: self.header[i] for i in columns}
        # pandas.get_dummies prefixes each column with the name of the original column.
        prefixes = {name.partition("_")[0] for name in names.values()}
        if len(prefixes) == 1 and normalize_header(*prefixes) in LABEL_HEADERS:
            names = {i: name.partition("_")[2] for i, name in names.items()}
        for (number, _), marked in zip(self.rows, marks, strict=True):
            if len(marked) > 1:
                raise AmbiguousColumnsError(
                    f"Row {number} of {self.file} marks several classes: {self._quote_titles(marked)}. Give each "
                    "image one class. If just one of these columns holds the labels, give it the header 'label'."
                )
        # Roboflow's exports have an `Unlabeled` column for images without a class.
        return [names[marked[0]] if marked and names[marked[0]] != "Unlabeled" else "" for marked in marks]


def _is_one_to_one(first: list[str], second: list[str]) -> bool:
    return len(set(zip(first, second, strict=True))) == len(set(first)) == len(set(second))
