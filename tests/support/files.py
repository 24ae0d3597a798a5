"""Read and write test files."""

import csv
from pathlib import Path

PROJECT_ROOT = Path(__file__).parents[2]


def read_csv(file):
    with open(file, newline="", encoding="utf-8-sig") as stream:
        return list(csv.DictReader(stream))


def create_empty_files(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


def read_files(directory):
    """Return the content of every file below `directory`, by path."""
    return {file: file.read_bytes() for file in Path(directory).rglob("*") if file.is_file()}


def write_rows(file, rows, **dialect):
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w", newline="", encoding="utf-8") as out:
        csv.writer(out, **dialect).writerows(rows)
    return file
