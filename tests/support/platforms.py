"""Simulate file systems without flock, and Windows sharing violations."""

import errno
import os
from pathlib import Path

import pytest


def disable_flock(monkeypatch, error_number):
    def flock(*_):
        raise OSError(error_number, os.strerror(error_number))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)


def simulate_open_file(monkeypatch, name):
    """Make renaming fail for files called `name`, as a sharing violation does on Windows."""
    replace = os.replace

    def replace_unless_open(source, destination):
        if Path(destination).name == name:
            raise PermissionError(errno.EACCES, "The file is being used by another process", str(source))
        replace(source, destination)

    monkeypatch.setattr(os, "replace", replace_unless_open)
