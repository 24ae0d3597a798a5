"""Check determinism under SIGKILL and concurrency. `python -m benchmarks.survival kills|together`."""

import hashlib
import shutil
import time

import numpy as np

from benchmarks import processes
from benchmarks.subcommands import run_subcommand

TRAIN_ARGS = ["--source", "demo/printed", "--target", "demo/handwritten", "--steps", "100", "--threads", "1", "-q"]


def start_fdd(directory, cache, *args):
    return processes.start_python(directory / cache, "-m", "fdd_cli", *args)


def hash_model(run):
    return hashlib.sha256((run / "model.safetensors").read_bytes()).hexdigest()


def train_uninterrupted(directory):
    assert (
        start_fdd(directory, "uninterrupted-cache", "train", *TRAIN_ARGS, "--out", directory / "uninterrupted").wait()
        == 0
    )
    return hash_model(directory / "uninterrupted")


def check_kills(directory):
    """Kill and resume a run 20 times: in turn during a cache write, a checkpoint write, and training."""
    rng, run, cache = np.random.default_rng(0), directory / "killed", directory / "cache"
    args = ["train", *TRAIN_ARGS, "--out", run, "--resume", "--checkpoint-seconds", 0]
    expected, partial_write_count, completion_count = train_uninterrupted(directory), 0, 0

    kill_count = 0
    while kill_count < 20:
        if kill_count % 3 == 0:
            shutil.rmtree(cache, ignore_errors=True)
        process, cache_bytes = start_fdd(directory, "cache", *args), rng.uniform(0, 3e6)
        start_time, partial_files = time.time(), set(run.glob(".*.partial"))
        triggers = [
            lambda: sum(file.stat().st_size for file in cache.rglob("*.rows")) > cache_bytes,  # noqa: B023
            lambda: set(run.glob(".checkpoint*")) - partial_files,  # noqa: B023
            lambda: any(file.stat().st_mtime > start_time for file in run.glob("metrics.jsonl")),  # noqa: B023
        ]
        while process.poll() is None and not triggers[kill_count % 3]():
            time.sleep(0.0002)
        time.sleep(rng.uniform(0, 1.5) if kill_count % 3 == 2 else 0)
        process.kill()
        if process.wait() == 0:
            assert hash_model(run) == expected
            completion_count += 1
            shutil.rmtree(run)
        else:
            assert process.returncode == -9
            kill_count += 1
            partial_write_count += bool(set(run.glob(".checkpoint*")) - partial_files)
    assert start_fdd(directory, "cache", *args).wait() == 0
    print(f"20 kills, {partial_write_count} in a checkpoint write, {completion_count + 1} completed runs.")
    print(f"Identical weights: {hash_model(run) == expected}")


def check_concurrent_runs(directory):
    running = [start_fdd(directory, "cache", "train", *TRAIN_ARGS, "--out", directory / str(i)) for i in range(8)]
    statuses = [process.wait() for process in running]
    digests = {hash_model(directory / str(i)) for i in range(8)}
    print(f"Exit statuses {statuses}. Same weights as a single run: {digests == {train_uninterrupted(directory)}}")


if __name__ == "__main__":
    run_subcommand(__doc__, kills=check_kills, together=check_concurrent_runs)
