"""Measure CPU latency as ratios to baselines in the same run. `python -m benchmarks.laptop`, in a git checkout.

The data root needs `fields/` and `office31/`. It uses the user's cache, so the first run is slower.
"""

import argparse
import multiprocessing
import os
import shutil
import subprocess
import sys
import tempfile
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import tifffile
import torch
from PIL import Image

import fdd_cli
from benchmarks import precision, workloads
from benchmarks.fields import Task
from benchmarks.speed import print_row, use_fork_start_method
from fdd_cli.config.presets import resolve_settings
from fdd_cli.data.readers.resolver import open_dataset
from fdd_cli.runtime.device import has_kernels
from fdd_cli.runtime.process import configure_process
from fdd_cli.utils.files import write_csv

PROJECT_ROOT, BASELINE_COMMIT = Path(__file__).parents[1], "e6fab39"
AVX2_ONLY = {"ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}


def measure_time(function):
    """Call `function`, and return its wall-clock time and CPU time in seconds. Shape (2,)."""
    started, before = time.perf_counter(), sum(os.times()[:4])
    function()
    return np.array([time.perf_counter() - started, sum(os.times()[:4]) - before])


def print_ratios(name, numerator, denominator):
    ratios = (f"{ratio:.2f}×" for ratio in numerator / denominator)
    print_row(name, *ratios, f"{numerator[0]:.1f} s / {denominator[0]:.1f} s")


def run_in_subprocess(environment, function, *arguments):
    """Call `function` in a new process with `environment`, because torch selects its instruction set at import."""
    with (
        mock.patch.dict(os.environ, environment),
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), use_fork_start_method) as pool,
    ):
        return pool.submit(function, *arguments).result()


def _time_extraction(implementation, count, temp_directory):
    if implementation == "fdd":
        configure_process()
    spec = resolve_settings({"target": "webcam", "weights": "random", "device": "cpu"}, "frozen")
    return measure_time(workloads.make_extraction_workload(implementation, spec, count, temp_directory))


def measure_extraction(options, temp_directory):
    environments = {"without bf16": AVX2_ONLY} | (
        {"with bf16": {}} if has_kernels(torch.device("cpu"), torch.bfloat16) else {}
    )
    for name, environment in environments.items():
        times = (
            run_in_subprocess(environment, _time_extraction, implementation, options.images, temp_directory)
            for implementation in ("reference", "fdd")
        )
        print_ratios(f"reference feature extraction time over fdd's, {name}", *times)


def measure_accuracy(options, temp_directory):
    for group, accuracies in precision.compare_modes(options.tasks).items():
        for name, points in precision.compute_accuracy_losses(accuracies).items():
            print_row(f"accuracy lost on {group} by {name}", f"{points:+.2f}", "", "")


def subsample_list(file, count):
    """Reduce the list `file` to `count` pseudo-random images, and return it."""
    samples = sorted(open_dataset(str(file), None).samples, key=lambda s: zlib.crc32(Path(s.path).name.encode()))
    write_csv(file, ["path", "label"], [(sample.path, sample.label) for sample in samples[:count]])
    return file


def _measure_min_times(commands, rounds):
    """Return the minimum times of each (source tree, Python arguments) over `rounds`, after one warm-up round."""

    def run(tree, args):
        environment = os.environ | {"PYTHONPATH": str(tree)}
        subprocess.run([sys.executable, "-P", *map(str, args)], env=environment, stdout=subprocess.DEVNULL, check=True)

    times = [[measure_time(lambda command=command: run(*command)) for command in commands] for _ in range(1 + rounds)]
    return np.min(times[1:], 0)


def _make_fdd_args(*args):
    return "-m", "fdd_cli", *args, "--device", "cpu", "--quiet"


def measure_warm_commands(options, temp_directory):
    subprocess.run(
        ["git", "-C", PROJECT_ROOT, "archive", "-o", temp_directory / "earlier.tar", BASELINE_COMMIT], check=True
    )
    shutil.unpack_archive(temp_directory / "earlier.tar", baseline := temp_directory / "earlier")
    source, target = (
        subsample_list(file, options.images)
        for file in Task("blood_cells", "bccd", "jiangxi").write_lists(temp_directory)
    )
    train, run = ("train", "--source", source, "--target", target, "--overwrite", "--out"), temp_directory / "run"
    train_commands = [
        (baseline, _make_fdd_args(*train, temp_directory / "earlier-run")),
        (PROJECT_ROOT, _make_fdd_args(*train, run)),
    ]
    print_ratios(
        f"{BASELINE_COMMIT}'s warm `train` time over this checkout's",
        *_measure_min_times(train_commands, options.rounds),
    )
    commands = {
        "predict": (run, target, "--out", temp_directory / "predictions.csv"),
        "eval": (run,),
        "bound": (run,),
        "label": (run, "--out", temp_directory / "labels.csv"),
    }
    warm_commands = [(PROJECT_ROOT, _make_fdd_args(name, *args)) for name, args in commands.items()]
    import_time, *times = _measure_min_times([(PROJECT_ROOT, ("-c", "import torch")), *warm_commands], options.rounds)
    for name, seconds in zip(commands, times, strict=True):
        print_ratios(f"warm `{name}` time over `import torch`'s", seconds, import_time)


def count_decodes(options, temp_directory):
    rng = np.random.default_rng(0)
    for suffix in ("jpg", "tif"):
        files = [
            temp_directory / suffix / role / label / f"{i}.{suffix}"
            for role in "st"
            for label in "ab"
            for i in range(2)
        ]
        for file in files:
            file.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(0, 256, (300, 400, 3), np.uint8)).resize((4000, 3000), 0).save(file)
        source, target, out = (temp_directory / suffix / name for name in ("s", "t", "run"))
        with (
            mock.patch.dict(os.environ, {"FDD_CACHE_DIR": str(temp_directory / "cold")}),
            mock.patch.object(Image, "open", wraps=Image.open) as pillow_spy,
            mock.patch.object(tifffile, "TiffFile", wraps=tifffile.TiffFile) as tifffile_spy,
        ):
            fdd_cli.train(source=source, target=target, out=out, steps=1, device="cpu", holdout=0.5)
        print_row(
            f"decodes of each 12-megapixel .{suffix} in a cold `train`",
            f"{(pillow_spy.call_count + tifffile_spy.call_count) / len(files):g}",
            "",
            "",
        )


PARTS = {
    "encoding": measure_extraction,
    "accuracy": measure_accuracy,
    "warm": measure_warm_commands,
    "decoding": count_decodes,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS, nargs="+", default=list(PARTS))
    parser.add_argument(
        "--images",
        type=int,
        default=512,
        help="The image count for feature extraction, and per domain for the warm commands.",
    )
    parser.add_argument("--rounds", type=int, default=2, help="The number of timings of each warm command.")
    parser.add_argument("--tasks", default="", help="Measure accuracy on the tasks whose field or name contains this.")
    options = parser.parse_args()
    print("| | wall-clock time | CPU time | |\n|---|--:|--:|---|", flush=True)
    with tempfile.TemporaryDirectory() as temp_directory:
        # Installed packages have bytecode. Without it, every import takes several times as long.
        if os.environ.pop("PYTHONDONTWRITEBYTECODE", None):
            os.environ.setdefault("PYTHONPYCACHEPREFIX", str(Path(temp_directory, "bytecode")))
        for name in options.only:
            PARTS[name](options, Path(temp_directory))


if __name__ == "__main__":
    main()
