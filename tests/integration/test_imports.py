"""Commands import no slow package that they do not need."""

from tests.support.cli import start_python, wait_for_process


def test_common_formats_import_no_codec_package(source):
    code = (
        f"import sys, fdd_cli; fdd_cli.check_data([{str(source)!r}])\n"
        "assert not {'tifffile', 'imagecodecs', 'pydicom'} & set(sys.modules)"
    )
    wait_for_process(start_python("-c", code)).assert_ok()


def test_help_does_not_import_torch():
    result = wait_for_process(start_python("-X", "importtime", "-m", "fdd_cli", "train", "--help")).assert_ok()
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "--source" in result.stdout
    assert "typer" in imported
    assert not imported & {"torch", "numpy"}
