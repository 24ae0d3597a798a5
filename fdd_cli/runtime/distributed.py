"""Coordinate the processes that torchrun starts. Every function also works in a single process."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from fdd_cli.utils.errors import FddError

_is_rank_local = ContextVar("is_rank_local", default=False)


def get_world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def get_rank() -> int:
    return dist.get_rank() if get_world_size() > 1 else 0


@contextmanager
def join_process_group(device: torch.device) -> Iterator[None]:
    """Initialize the process group for the duration of the context, unless it exists or the world size is 1."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or dist.is_initialized():
        yield
        return
    # Ranks wait while one of them fills a cache, which can take hours.
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=24))
    try:
        yield
        # The group's threads must finish before Python exits, or the process can abort. Wait for every rank, and
        # collect the DDP wrapper, which would keep the group alive.
        dist.barrier()
        gc.collect()
    except BaseException:
        # A graceful NCCL shutdown waits for collectives that this rank will never join, while torchrun waits for it.
        (dist.distributed_c10d._abort_process_group if device.type == "cuda" else dist.destroy_process_group)()
        raise
    dist.destroy_process_group()


def _call_rank_local[T](function: Callable[[], T]) -> T | FddError:
    """Call `function` with `is_collective()` false, and return its result or the FddError that it raises."""
    token = _is_rank_local.set(True)
    try:
        return function()
    except FddError as error:
        return error
    finally:
        _is_rank_local.reset(token)


def _unwrap_outcome[T](outcome: T | FddError) -> T:
    """Return `outcome`, or raise it if it is an error."""
    if isinstance(outcome, FddError):
        raise outcome
    return outcome


def _broadcast_object(value: Any) -> Any:
    """Return rank 0's `value` on every rank."""
    objects = [value]
    dist.broadcast_object_list(objects)
    return objects[0]


def is_collective() -> bool:
    """Return whether other ranks also execute the calling code, so that it may use collective operations."""
    return get_world_size() > 1 and not _is_rank_local.get()


def run_on_rank_zero[T](function: Callable[[], T]) -> T:
    """Call `function` on rank 0 only, and return its result or raise its FddError on every rank."""
    if not is_collective():
        return function()
    return _unwrap_outcome(_broadcast_object(_call_rank_local(function) if get_rank() == 0 else None))


def run_coordinated[Job, T](
    function: Callable[[Job], T], coordinator: Callable[[Callable[[Sequence[Job]], list[T]]], object]
) -> None:
    """Run `coordinator` on rank 0 while the other ranks execute the jobs that it dispatches.

    `coordinator` receives a function that takes at most one job per rank, calls `function(jobs[i])` on rank i, and
    returns all results. An FddError is raised on every rank.
    """

    def execute_jobs(jobs: Sequence[Job]) -> list[Any]:
        outcomes: list[Any] = [None] * get_world_size()
        outcome = _call_rank_local(lambda: function(jobs[get_rank()])) if get_rank() < len(jobs) else None
        dist.all_gather_object(outcomes, outcome)
        return outcomes[: len(jobs)]

    def dispatch_jobs(jobs: Sequence[Job]) -> list[T]:
        return [_unwrap_outcome(outcome) for outcome in execute_jobs(_broadcast_object(jobs))]

    if get_rank() == 0:
        outcome = _call_rank_local(lambda: coordinator(dispatch_jobs))
        message = _broadcast_object(outcome if isinstance(outcome, FddError) else None)
    else:
        while isinstance(message := _broadcast_object(None), Sequence):
            execute_jobs(message)
    _unwrap_outcome(message)


def broadcast_tensors(tensors: Iterable[Tensor]) -> None:
    """Overwrite `tensors` in place with their values on rank 0."""
    if get_world_size() > 1:
        for tensor in tensors:
            dist.broadcast(tensor, 0)
