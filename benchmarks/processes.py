"""Run and time fdd in a subprocess."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple


class ProcessResult(NamedTuple):
    status: int
    output: str
    seconds: float
    #: Peak anonymous resident memory, which excludes reclaimable file-backed pages. 0 except on Linux.
    peak_gib: float


def start_python(cache, *args, stdout=subprocess.DEVNULL):
    """Start Python with `args`, and with FDD_CACHE_DIR set to `cache`."""
    environment = os.environ | {"FDD_CACHE_DIR": str(cache)}
    return subprocess.Popen([sys.executable, *map(str, args)], env=environment, stdout=stdout)


def _read_anonymous_gib(process):
    file = Path(f"/proc/{process.pid}/status")
    status = file.read_text() if file.exists() else ""
    return int(status.partition("RssAnon:")[2].split()[0]) / 2**20 if "RssAnon:" in status else 0


def run_timed(cache, *args):
    with tempfile.TemporaryFile("w+") as output:
        started, peak = time.perf_counter(), 0
        process = start_python(cache, *args, stdout=output)
        while process.poll() is None:
            peak = max(peak, _read_anonymous_gib(process))
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        output.seek(0)
        return ProcessResult(process.returncode, output.read(), seconds, peak)


def run_fdd(cache, *args):
    """Run and time `fdd *args`. Raise RuntimeError if it fails."""
    result = run_timed(cache, "-m", "fdd_cli", *args)
    if result.status:
        raise RuntimeError(f"fdd {' '.join(map(str, args))} ended with status {result.status}")
    return result
