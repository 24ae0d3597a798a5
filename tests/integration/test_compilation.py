"""`torch.compile` on the training step."""

import numpy as np
import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from tests.support.cli import run_train
from tests.support.training import make_trainer


@pytest.mark.parametrize(
    "settings",
    [
        {"mcc": 1.0},
        {"preset": "paper-office31", "backbone": "test_resnet", "weights": "random", "image_size": 32, "div": "js"},
        {"preset": "paper-digits", "div": "kl", "optimize_t": True},
    ],
    ids=["digits", "paper-office31", "paper-digits"],
)
def test_step_compiles_to_one_graph_without_recompilation(settings):
    torch.compiler.reset()
    trainer, counter = make_trainer(**settings), CompileCounterWithBackend("eager")
    trainer.step.compile(backend=counter, fullgraph=True, dynamic=False)
    for _ in range(3):
        assert np.isfinite(trainer.run_segment(lambda count: None)["loss"])
    assert counter.frame_count == 1


def test_missing_compiler_is_an_error_only_with_compile_on(source, target, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("CXX", raising=False)
    run_train(source, target, "--compile", "on").assert_error("needs a compiler", "--compile off")
    assert run_train(source, target, "--json").parse_json()["steps"] == 10
