"""Run the CLI in child processes of a fork server, which imports torch once for all of them.

A child skips interpreter startup and shutdown. Use `start_python` to test those, or to test what a command imports.
"""

import multiprocessing
import os
import socket
import sys
import tempfile
import time
from pathlib import Path

from fdd_cli.cli.app import main
from tests.support.cli import TIMEOUT_SECONDS

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload([__name__, "torch._dynamo", "timm", "scipy.special"])


def _run_main(args, environment, output_files):
    os.environ.clear()
    os.environ.update(environment)
    for descriptor, file in enumerate(output_files, 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT), descriptor)
    sys.argv = ["fdd", *args]
    main()


class FddProcess:
    """Starts `fdd *args` with additional `environment` variables. Implements part of `subprocess.Popen`."""

    def __init__(self, *args, **environment):
        directory = Path(tempfile.mkdtemp(prefix="output-", dir=Path.cwd()))
        self._output_files = directory / "stdout", directory / "stderr"
        environment = os.environ | {name: str(value) for name, value in environment.items()}
        arguments = list(map(str, args)), environment, self._output_files
        self._process = _CONTEXT.Process(target=_run_main, args=arguments, daemon=True)
        self._process.start()

    @property
    def returncode(self):
        return self._process.exitcode

    def poll(self):
        return self.returncode

    def send_signal(self, signal_number):
        os.kill(self._process.pid, signal_number)

    def communicate(self, timeout):
        self._process.join(timeout)
        assert self.returncode is not None, f"The process did not exit within {timeout} s."
        return [file.read_text(encoding="utf-8") for file in self._output_files]


def start_ranks(*args, world_size=2):
    """Start one process for each rank, with the environment variables that torchrun sets."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": port, "WORLD_SIZE": world_size, "LOCAL_WORLD_SIZE": world_size}
    return [FddProcess(*args, RANK=rank, LOCAL_RANK=rank, **group) for rank in range(world_size)]


def wait_for_stage(process, run, stage):
    """Wait until `process` has logged two metrics records of the training stage `stage` in the directory `run`."""
    metrics, deadline = Path(run, "metrics.jsonl"), time.monotonic() + TIMEOUT_SECONDS
    while not (metrics.exists() and metrics.read_text().count(stage) > 1):
        assert process.poll() is None, process.communicate(TIMEOUT_SECONDS)
        assert time.monotonic() < deadline
        time.sleep(0.005)
