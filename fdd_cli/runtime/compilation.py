"""Decide whether to compile the training step with `torch.compile`, and compile it."""

import os
import shutil

import torch
from torch import nn

from fdd_cli.config.components import RuntimeConfig
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.progress import log_info

# Compilation takes about a minute, which a run with fewer steps does not amortize.
_MIN_STEPS_TO_COMPILE = 4000


def _get_compiler_error(device: torch.device) -> str | None:
    """Return the reason why `torch.compile` is unavailable on `device`, or None if it is available.

    On CUDA this compiles a test function, because triton needs a C compiler, the Python headers and a recent GPU.
    """
    if device.type != "cuda":
        return None if device.type == "cpu" and shutil.which(os.environ.get("CXX", "g++")) else "none was found"
    try:
        torch.compile(lambda x: x.sin() + 1, fullgraph=True)(torch.ones(8, device=device))
    except Exception as error:  # dynamo, inductor and triton each have their own errors.
        return " ".join(str(error).split())[:200]
    return None


def should_compile(config: RuntimeConfig, device: torch.device, step_count: int) -> bool:
    """Return whether to compile a run of `step_count` steps. Raise InputError if `--compile on` cannot be satisfied.

    The result never depends on timings, so that a seed always gives the same weights.
    """
    # CPU time is dominated by convolutions and matrix products, which compilation does not speed up.
    is_worthwhile = device.type == "cuda" and step_count >= _MIN_STEPS_TO_COMPILE
    if config.compile == "off" or (config.compile == "auto" and not is_worthwhile):
        return False
    compiler_error = _get_compiler_error(device)
    if compiler_error and config.compile == "on":
        raise InputError(
            f"--compile on needs a compiler for {device.type} ({compiler_error}). "
            "Install g++, and triton for CUDA, or use --compile off."
        )
    if compiler_error:
        log_info(f"Training without compiling, which is slower. The compiler failed: {compiler_error}")
    return not compiler_error


def compile_in_place(module: nn.Module, device: torch.device) -> None:
    """Compile `module` for static shapes, with CUDA graphs on a GPU."""
    # Compiled code is cached per function, and the models of a sweep would exceed the recompilation limit.
    torch.compiler.reset()
    module.compile(mode="reduce-overhead" if device.type == "cuda" else None, dynamic=False)
