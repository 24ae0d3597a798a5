import pytest
import torch

from fdd_cli.config.components import RuntimeConfig
from fdd_cli.runtime.compilation import should_compile
from fdd_cli.utils.errors import InputError

CUDA = torch.device("cuda", 0)


def test_compiler_failure_is_an_error_only_with_compile_on(monkeypatch):
    def fail_to_compile(*_, **__):
        raise RuntimeError("Python.h: No such file")

    monkeypatch.setattr(torch, "compile", fail_to_compile)
    assert not should_compile(RuntimeConfig(), CUDA, 10**6)
    with pytest.raises(InputError, match=r"Python\.h"):
        should_compile(RuntimeConfig(compile="on"), CUDA, 0)
