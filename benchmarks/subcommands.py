"""Argument parsing for benchmarks that have subcommands."""

import argparse
import tempfile
from pathlib import Path


def run_subcommand(description, **subcommands):
    """Call the function in `subcommands` that the command line names, with a temporary directory."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("subcommand", choices=subcommands)
    with tempfile.TemporaryDirectory() as temp_directory:
        subcommands[parser.parse_args().subcommand](Path(temp_directory))
