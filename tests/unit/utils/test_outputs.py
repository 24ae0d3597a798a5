from pathlib import Path

import pytest

from fdd_cli.utils.errors import InputError
from fdd_cli.utils.outputs import OutputFile
from tests.support.platforms import simulate_open_file


def test_output_opened_after_validation_is_not_modified(monkeypatch):
    output = OutputFile.from_path("out.csv")
    output.write("earlier")
    simulate_open_file(monkeypatch, "out.csv")
    with pytest.raises(InputError, match="open in another program"):
        output.write("later")
    assert Path("out.csv").read_text() == "earlier"


def test_file_created_after_validation_is_not_overwritten():
    output = OutputFile.from_path("a.txt")
    Path("a.txt").write_text("custom")
    with pytest.raises(InputError, match="--overwrite"):
        output.write("generated")
