"""Select the device, precision and thread count of a command."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import torch

from fdd_cli.config.components import DEFAULT_BACKBONE, ModelConfig, RuntimeConfig
from fdd_cli.runtime import distributed
from fdd_cli.runtime.cpus import get_cpu_count
from fdd_cli.utils.errors import InputError, make_unknown_name_error
from fdd_cli.utils.progress import log_info

_PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
#: The only image size at which the accuracy of token merging has been measured.
_MERGING_IMAGE_SIZE = 224


@dataclass(frozen=True)
class DeviceContext:
    """The device, precision and thread count with which a command computes."""

    device: torch.device
    #: The compute dtype of backbones. Divergences and master weights are always fp32.
    dtype: torch.dtype
    threads: int
    #: Whether the pretrained default backbone extracts features in int8.
    use_int8: bool = False
    #: Whether the pretrained default backbone uses token merging.
    use_token_merging: bool = False

    @classmethod
    def from_config(cls, config: RuntimeConfig, model: ModelConfig) -> "DeviceContext":
        """Resolve `config.device` and `config.precision`. A CUDA device also becomes torch's current device."""
        device = select_device(config.device)
        if device.type == "cuda":
            torch.cuda.set_device(device)
            torch.backends.cudnn.benchmark = True
        dtype = _PRECISIONS.get(config.precision) or _get_fastest_dtype(device)
        may_approximate = config.precision == "auto" and has_kernels(device, torch.int8)
        if may_approximate and _supports_approximations(model):
            use_int8, use_token_merging = dtype == torch.float32, model.image_size == _MERGING_IMAGE_SIZE
            return cls(device, dtype, get_thread_count(), use_int8, use_token_merging)
        return cls(device, dtype, get_thread_count())

    def __str__(self) -> str:
        precision = next(name for name, dtype in _PRECISIONS.items() if dtype == self.dtype)
        approximations = " and ".join(
            compress(["int8 encoding", "merged tokens"], [self.use_int8, self.use_token_merging])
        )
        return f"{self.device}, {precision}" + (f" with {approximations}" if approximations else "")

    @contextmanager
    def use_idle_cpus(self, active_rank_count: int = 1) -> Iterator["DeviceContext"]:
        """Divide the host's CPUs among `active_rank_count` ranks, and yield a context with that thread count.

        torchrun gives each rank one thread, but the ranks that fill a cache can use the CPUs of those that wait.
        """
        threads = max(1, get_cpu_count() // active_rank_count) if distributed.get_world_size() > 1 else self.threads
        with use_threads(threads):
            yield replace(self, threads=threads)

    def set_seed(self, *entropy: int) -> None:
        """Seed torch's generators with a seed derived from the integers in `entropy`."""
        # torch.manual_seed also records a traceback for each GPU backend, which takes as long as a training step.
        seed = torch.default_generator.manual_seed if self.device.type == "cpu" else torch.manual_seed
        seed(int(np.random.SeedSequence(entropy).generate_state(1)[0]))


def select_device(name: str) -> torch.device:
    """Return the device for a `--device` value, or raise InputError. `auto` prefers CUDA, then MPS, then the CPU."""
    is_automatic = name == "auto"
    if is_automatic:
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    if not re.fullmatch(r"cpu|mps|cuda(:\d+)?", name):
        raise make_unknown_name_error("device", name, ["auto", "cpu", "mps", "cuda", "cuda:0"])
    device_type, _, index_text = name.partition(":")
    index = int(index_text or os.environ.get("LOCAL_RANK", "0"))
    if device_type == "cuda" and index >= torch.cuda.device_count():
        raise InputError(
            f"--device {name} was asked for, and torch sees {torch.cuda.device_count()} CUDA devices. "
            "Use --device cpu, or check the driver and that torch is a CUDA build."
        )
    if device_type == "mps" and not torch.backends.mps.is_available():
        raise InputError("--device mps was asked for, and this machine has no Apple GPU. Use --device cpu.")
    if device_type != "cuda":
        return torch.device(device_type)
    if gpu_error := get_gpu_error(index):
        # All ranks must use the same device type, so no rank may fall back to the CPU independently.
        if not is_automatic or int(os.environ.get("WORLD_SIZE", 1)) > 1:
            raise InputError(f"{gpu_error} Install a build of torch for this card, or use --device cpu.")
        log_info(f"{gpu_error} Using the CPU. To use the card, install a build of torch for it.")
        return torch.device("cpu")
    return torch.device(device_type, index)


def get_gpu_error(index: int) -> str | None:
    """Return an error message if torch cannot run a kernel on CUDA device `index`, or None if it can.

    `torch.cuda.is_available` is true even if the build has no kernels for the GPU, so this launches one.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=torch.device("cuda", index)).item()
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        if "out of memory" in cause:
            raise
        return f"torch {torch.__version__} cannot run on cuda:{index} ({cause})."
    return None


def has_kernels(device: torch.device, dtype: torch.dtype) -> bool:
    """Return whether oneDNN has native x86 kernels for `dtype` on `device`. Emulated bf16 is slower than fp32."""
    capability = torch.backends.cpu.get_cpu_capability()
    if device.type != "cpu" or not torch.backends.mkldnn.is_available():
        return False
    if dtype == torch.bfloat16:
        return capability == "AVX512" and torch.cpu.get_capabilities().get("avx512_bf16", False)
    return capability in ("AVX2", "AVX512")


def _supports_approximations(config: ModelConfig) -> bool:
    """Return whether int8 and token merging are allowed.

    Their accuracy has been measured only for the published weights of the default backbone.
    """
    return DEFAULT_BACKBONE in config.backbone and config.weights in (None, "random")


def _get_fastest_dtype(device: torch.device) -> torch.dtype:
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if has_kernels(device, torch.bfloat16) else torch.float32


def get_thread_count() -> int:
    """Return torch's thread count, limited to the CPUs that this process may use."""
    return min(torch.get_num_threads(), get_cpu_count())


@contextmanager
def use_threads(count: int) -> Iterator[None]:
    """Set torch's intra-op thread count for the duration of the context."""
    previous_count = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(previous_count)
