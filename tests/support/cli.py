"""Run the CLI in this process or in a subprocess, with arguments for small runs."""

import csv
import io
import json
import os
import shlex
import subprocess
import sys
from dataclasses import dataclass

from typer.testing import CliRunner

from fdd_cli.cli.app import app
from tests.support.files import PROJECT_ROOT, read_csv

TIMEOUT_SECONDS = 240
_COMMON = "--width 32 --device cpu"
#: A small network that is trained on pixels.
FINE_TUNED_ARGS = shlex.split(
    f"--preset digits --image-size 20 --batch-size 16 --steps 10 --augment none --evaluations 2 {_COMMON}"
)
#: Frozen LeNet features, which preserve the bar's position and so separate the classes.
FROZEN_ARGS = shlex.split(f"--preset frozen --backbone lenet --image-size 20 --steps 30 {_COMMON}")
#: Frozen features of a timm model with random weights.
RESNET_ARGS = shlex.split(
    f"--preset frozen --backbone test_resnet --weights random --image-size 32 --steps 20 {_COMMON}"
)


def _reject_json_constant(constant):
    raise AssertionError(f"{constant} is not strict JSON")


@dataclass
class Result:
    status: int
    stdout: str
    stderr: str

    def assert_ok(self):
        return self.assert_status(0)

    def assert_status(self, status):
        assert self.status == status, self.stdout + self.stderr
        return self

    def parse_json(self, status=0):
        return json.loads(self.assert_status(status).stdout, parse_constant=_reject_json_constant)

    def assert_error(self, *messages, status=2):
        self.assert_status(status)
        assert "Traceback" not in self.stderr
        for message in messages:
            assert str(message) in self.stderr, self.stderr


def run_fdd(*args):
    """Invoke the CLI in this process."""
    result = CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False)
    return Result(result.exit_code, result.stdout, result.stderr)


def override_args(defaults, *args):
    """Return `args`, preceded by the (flag, value) pairs of `defaults` whose flag is not in `args`."""
    pairs = zip(defaults[::2], defaults[1::2], strict=True)
    return (*(arg for pair in pairs if pair[0] not in args for arg in pair), *args)


def run_train(source, target, *args, defaults=FINE_TUNED_ARGS, out="run"):
    return run_fdd("train", "--source", source, "--target", target, *override_args((*defaults, "--out", out), *args))


def start_python(*args, **options):
    """Start a Python subprocess that imports this checkout."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(PROJECT_ROOT), *sys.path])}
    return subprocess.Popen([sys.executable, *map(str, args)], env=environment, **pipes, **options)


def wait_for_process(process):
    stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
    return Result(process.returncode, stdout, stderr)


def predict_to_stdout(*args):
    return list(csv.DictReader(io.StringIO(run_fdd("predict", *args, "--out", "-").assert_ok().stdout)))


def predict_by_path(run, target):
    run_fdd("predict", run, target).assert_ok()
    return {row["path"]: row for row in read_csv("predictions.csv")}
