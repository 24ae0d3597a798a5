"""Run independent jobs in worker processes, one per GPU or CPU core."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from typing import Any

import torch

from fdd_cli.runtime import process
from fdd_cli.runtime.device import get_gpu_error, get_thread_count, select_device

WorkerConfig = dict[str, Any]


def plan_workers(device: str, max_workers: int | None, job_count: int) -> list[WorkerConfig]:
    """Return the `device` and `threads` of each worker. By default there is one worker per usable GPU or CPU core."""
    resolved, cpu_count = select_device(device), get_thread_count()
    if resolved.type == "cuda":
        gpu_indices = range(torch.cuda.device_count())
        devices = [device] if ":" in device else [f"cuda:{i}" for i in gpu_indices if not get_gpu_error(i)]
    else:
        devices = [resolved.type] * (cpu_count if resolved.type == "cpu" else 1)
    count = min(max_workers or len(devices), job_count)
    return [{"device": devices[i % len(devices)], "threads": max(1, cpu_count // count)} for i in range(count)]


def _initialize_worker() -> None:
    process.configure_process()
    _exit_with_parent()


def _exit_with_parent() -> None:
    """Exit when the parent process dies, so that an orphaned worker does not keep its run directory locked."""

    def wait_for_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os._exit(1)

    # The parent handles Ctrl-C, and sends SIGTERM to the workers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=wait_for_parent, daemon=True).start()


def run_in_workers[Job](
    function: Callable[[Job, WorkerConfig], Any], jobs: Sequence[Job], worker_configs: list[WorkerConfig]
) -> Iterator[tuple[int, Future]]:
    """Call `function(job, worker_config)` for each job, and yield its index and future on completion.

    Workers are reused between jobs, so that each imports torch once.
    """
    pending = list(enumerate(jobs))[::-1]
    pools: dict[int, ProcessPoolExecutor] = {}
    running: dict[Future, tuple[int, int]] = {}
    existing_children = set(multiprocessing.active_children())

    def submit_next_job(worker_index: int) -> None:
        if pending:
            index, job = pending.pop()
            # Each worker has its own pool, so that a crash fails only its own job.
            if worker_index not in pools:
                pools[worker_index] = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _initialize_worker)
            running[pools[worker_index].submit(function, job, worker_configs[worker_index])] = index, worker_index

    try:
        for worker_index in range(len(worker_configs)):
            submit_next_job(worker_index)
        while running:
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                index, worker_index = running.pop(future)
                if future.exception():
                    pools.pop(worker_index).shutdown()
                submit_next_job(worker_index)
                yield index, future
    finally:
        if running:
            for worker in set(multiprocessing.active_children()) - existing_children:
                worker.terminate()
        for pool in pools.values():
            pool.shutdown()
