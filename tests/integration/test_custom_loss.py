"""`--method FILE.py:CLASS` and `MODULE:CLASS`. The user's code is executed only if the user names it."""

import json
import sys
from pathlib import Path

import pytest

from tests.support.cli import FROZEN_ARGS, run_fdd, run_train

CODE = """
from pathlib import Path

import fdd_cli

Path("imported").touch()


class MeanGap(fdd_cli.AdversarialLoss):
    def divergence(self, v_s, v_t):
        return (v_s.mean() - v_t.mean()).tanh() * 0.001 + 7


class Unrelated:
    pass
"""


@pytest.fixture(autouse=True)
def write_loss_module(use_temporary_directory, monkeypatch):
    Path("custom_loss.py").write_text(CODE)
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    sys.modules.pop("custom_loss", None)


@pytest.mark.parametrize("method", ["custom_loss.py:MeanGap", "custom_loss:MeanGap"])
def test_custom_loss_trains_and_a_run_directory_never_imports_it(source, target, method):
    run_train(source, target, "--method", method, "--steps", 2, defaults=FROZEN_ARGS).assert_ok()
    last_record = json.loads(Path("run/metrics.jsonl").read_text().splitlines()[-1])
    assert last_record["divergence"] == pytest.approx(7, abs=0.002)

    Path("imported").unlink()
    sys.modules.pop("custom_loss", None)
    run_fdd("predict", "run", target).assert_ok()
    run_fdd("adapt", "run", "--target", source, "--out", "child").assert_error("--method")
    Path("run/report.json").unlink()
    run_fdd("train", "--resume", "--out", "run").assert_error("--method")
    assert not Path("imported").exists()
    run_fdd("train", "--resume", "--out", "run", "--method", method).assert_ok()


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("missing.py:MeanGap", "cannot be loaded"),
        ("custom_loss.py:Missing", "cannot be loaded"),
        ("custom_loss.py:Unrelated", "must be a subclass"),
    ],
)
def test_invalid_custom_loss_is_rejected(source, target, method, message):
    run_train(source, target, "--method", method, defaults=FROZEN_ARGS).assert_error(message)
