"""Compare the throughput of fdd and the reference loop on identical workloads. `python -m benchmarks.speed`.

Weights are random, because speed does not depend on their values, so no download is needed.
"""

import argparse
import json
import multiprocessing
import os
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks import workloads
from benchmarks.processes import run_fdd
from fdd_cli.config.presets import resolve_settings
from fdd_cli.runtime.device import DeviceContext, select_device
from fdd_cli.runtime.process import configure_process
from fdd_cli.utils.files import write_csv

ROUND_COUNT = 3


class Workload(NamedTuple):
    factory: Callable
    settings: dict
    #: The number of steps or images per round, on a CPU and on a GPU.
    cpu_count: int
    gpu_count: int
    #: The paper's accuracy. If set, the time to reach it is also measured.
    published: float | None = None


DIGITS, OFFICE = {"preset": "paper-digits"}, {"source": "amazon", "target": "webcam"}
DINO = OFFICE | {"preset": "frozen"}
RESNET = DINO | {"backbone": "resnet50.tv_in1k"}
WORKLOADS = {
    "paper-digits steps, M→U": Workload(
        workloads.make_training_workload, DIGITS | {"source": "mnist", "target": "usps"}, 50, 500, 0.959
    ),
    "paper-digits steps, U→M": Workload(
        workloads.make_training_workload, DIGITS | {"source": "usps", "target": "mnist"}, 100, 500, 0.983
    ),
    "paper-office31 steps": Workload(workloads.make_training_workload, OFFICE | {"preset": "paper-office31"}, 1, 50),
    "ResNet-50 features": Workload(workloads.make_extraction_workload, RESNET, 128, 795),
    "ResNet-50 predict": Workload(workloads.make_prediction_workload, RESNET, 192, 795),
    "DINOv2-S features": Workload(workloads.make_extraction_workload, DINO, 96, 795),
    "DINOv2-S predict": Workload(workloads.make_prediction_workload, DINO, 192, 795),
}
#: Compiling takes minutes on a GPU, so by default only these run there.
GPU_WORKLOADS = ["paper-digits steps, M→U", "paper-office31 steps"]


def measure_rate(factory, implementation, spec, count, temp_directory):
    if implementation == "fdd":
        configure_process()  # As the command line does.
    started = time.perf_counter()
    workload, times = factory(implementation, spec, count, temp_directory), []
    for _ in range(1 + ROUND_COUNT):
        workload()
        times.append(time.perf_counter())
    rates = count / np.diff(times)
    resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    peak = torch.cuda.max_memory_allocated() if select_device(spec.runtime.device).type == "cuda" else resident
    results = {"rate": statistics.median(rates), "range": [min(rates), max(rates)], "warm_up": times[0] - started}
    return results | {"peak_gib": peak / 2**30}


def use_fork_start_method():
    """Fork DataLoader workers on Linux. A spawned process would otherwise spawn them, which is slower."""
    if sys.platform == "linux":
        multiprocessing.set_start_method("fork", force=True)


def compare_implementations(workload, spec, temp_directory):
    if workload.factory is workloads.make_prediction_workload:
        list_file = temp_directory / "few.csv"
        write_csv(list_file, ["path", "label"], workloads.sample_evenly(spec.data.source[0], 62, temp_directory))
        args = [
            "--preset",
            "frozen",
            "--backbone",
            spec.model.backbone,
            "--weights",
            "random",
            "--method",
            "source-only",
        ]
        run_fdd(
            temp_directory,
            "train",
            "--source",
            list_file,
            "--target",
            list_file,
            *args,
            "--out",
            temp_directory / "run",
            "--overwrite",
            "--quiet",
        )
    count, result = workload.cpu_count if select_device(spec.runtime.device).type == "cpu" else workload.gpu_count, {}
    for implementation in ("reference", "fdd"):
        # Use separate processes, so that peak memory and allocator settings are independent.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), use_fork_start_method) as pool:
            result[implementation] = pool.submit(
                measure_rate, workload.factory, implementation, spec, count, temp_directory
            ).result()
    return result | {"ratio": result["fdd"]["rate"] / result["reference"]["rate"]}


def measure_time_to_accuracy(spec, published, reference_rate):
    """Time `fdd train` with an empty cache, and compare it with the projected time of the reference's steps."""
    with tempfile.TemporaryDirectory() as temp_directory:
        args = [
            "--source",
            spec.data.source[0],
            "--target",
            spec.data.target[0],
            "--device",
            spec.runtime.device,
            "--precision",
            spec.runtime.precision,
        ]
        result = run_fdd(temp_directory, "train", *args, "--out", Path(temp_directory, "run"), "--json", "--quiet")
    accuracy, projected = json.loads(result.output)["target"]["accuracy"], spec.trainer.steps / reference_rate
    results = {"published": published, "accuracy": accuracy, "seconds": result.seconds, "reference_seconds": projected}
    return results | {"ratio": projected / result.seconds if accuracy >= published else None}


def print_row(*cells):
    print(f"| {' | '.join(cells)} |", flush=True)


def print_rates(name, result):
    measurements = result["reference"], result["fdd"]
    rates = (
        f"{implementation['rate']:.3g} ({implementation['range'][0]:.3g}–{implementation['range'][1]:.3g})"
        for implementation in measurements
    )
    pairs = (
        ", ".join(f"{implementation[key]:.1f}" for implementation in measurements) for key in ("warm_up", "peak_gib")
    )
    print_row(name, *rates, f"{result['ratio']:.1f}×", *pairs)


def print_times(times):
    print("\n| task | the paper | fdd | reference, s | fdd, s | ratio |\n|---|--:|--:|--:|--:|--:|")
    for name, row in times.items():
        accuracies = (f"{100 * row[key]:.1f}" for key in ("published", "accuracy"))
        seconds = (f"{row[key]:,.0f}" for key in ("reference_seconds", "seconds"))
        print_row(name, *accuracies, *seconds, f"{row['ratio']:.0f}×" if row["ratio"] else "not reached")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for setting in ("device", "precision", "compile"):
        parser.add_argument(f"--{setting}", default="auto")
    parser.add_argument("--only", default="", help="Run the rows whose names contain this.")
    parser.add_argument("--out", type=Path, default=Path("speed.json"))
    options = vars(parser.parse_args())
    only, out = options.pop("only"), options.pop("out")
    names = (
        [name for name in WORKLOADS if only in name]
        if only or select_device(options["device"]).type == "cpu"
        else GPU_WORKLOADS
    )
    if not names:
        parser.error(f"--only matches none of: {'; '.join(WORKLOADS)}")
    print("| work | reference, per s | fdd, per s | ratio | warm-up, s | peak GiB |\n|---|--:|--:|--:|--:|--:|")
    spec = resolve_settings(options, "frozen")
    device_context = str(DeviceContext.from_config(spec.runtime, spec.model))
    results = {"torch": torch.__version__, "machine": device_context, "work": {}, "time_to_accuracy": {}}
    with tempfile.TemporaryDirectory() as temp_directory:
        os.environ["FDD_CACHE_DIR"] = temp_directory
        for name in names:
            workload = WORKLOADS[name]
            spec = resolve_settings(workload.settings | options | {"weights": "random"}, "")
            result = results["work"][name] = compare_implementations(workload, spec, Path(temp_directory))
            print_rates(name, result)
            if workload.published:
                times = measure_time_to_accuracy(spec, workload.published, result["reference"]["rate"])
                results["time_to_accuracy"][f"{spec.data.source[0]}→{spec.data.target[0]}"] = times
            # Write after every row, so that an interruption loses at most one.
            out.write_text(json.dumps(results, indent=1))
    if results["time_to_accuracy"]:
        print_times(results["time_to_accuracy"])


if __name__ == "__main__":
    main()
