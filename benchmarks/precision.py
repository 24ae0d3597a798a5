"""Measure the accuracy cost of int8 and token merging on a CPU. `python -m benchmarks.precision`.

Each task is trained without these approximations, and with those that each type of CPU uses. Features are cached, and
finished runs are reused.
"""

import argparse
import os
from pathlib import Path
from unittest import mock

import numpy as np
import torch

from benchmarks.fields import format_mean_over_seeds, get_field_tasks, get_office_tasks, train_or_reuse
from fdd_cli.runtime.device import has_kernels
from fdd_cli.runtime.workers import plan_workers, run_in_workers

GROUPS = {"fields": get_field_tasks(), "Office-31": get_office_tasks()}
#: Disables bf16 in fdd, while oneDNN keeps its fastest int8 instructions.
_WITHOUT_BF16 = {"ATEN_CPU_CAPABILITY": "avx2"}


def _get_modes():
    """Return the `--precision` and environment of each extraction mode. The first has no approximation."""
    has_bf16 = has_kernels(torch.device("cpu"), torch.bfloat16)
    native = {"bf16": ("bf16", {}), "bf16, merged": ("auto", {})} if has_bf16 else {"fp32": ("fp32", {})}
    return native | {"int8, merged": ("auto", _WITHOUT_BF16)}


def _measure_accuracy(job, worker_config):
    torch.set_num_threads(worker_config["threads"])
    task, seed, directory, precision = job
    return (
        100 * train_or_reuse(task, "default", seed, directory, worker_config | {"precision": precision}).target.accuracy
    )


def compare_modes(only="", seeds=3, out=Path("runs/precision")):
    """Return the accuracies for all seeds, by task group, extraction mode and task."""
    selected = {
        group: [task for task in values if only in f"{group} {task.field} {task}"] for group, values in GROUPS.items()
    }
    tasks, accuracies = [task for values in selected.values() for task in values], {}
    for name, (precision, environment) in _get_modes().items():
        for seed in range(seeds):
            jobs = [(task, seed, out.absolute() / name.replace(", ", "-"), precision) for task in tasks]
            # Only one process can write a cache table, so the first seed uses one worker with all cores.
            with mock.patch.dict(os.environ, environment):
                for index, future in run_in_workers(
                    _measure_accuracy, jobs, plan_workers("cpu", None if seed else 1, len(jobs))
                ):
                    accuracies.setdefault((name, tasks[index]), []).append(future.result())
    return {
        group: {name: {task: accuracies[name, task] for task in values} for name in _get_modes()}
        for group, values in selected.items()
        if values
    }


def compute_accuracy_losses(by_mode):
    """Return each approximate mode's mean accuracy loss relative to the first mode, in percentage points."""
    (_, exact), *others = ((name, np.mean([*values.values()])) for name, values in by_mode.items())
    return {name: exact - mean for name, mean in others}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="Run the tasks whose group, field or name contains this.")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("runs/precision"))
    results = compare_modes(**vars(parser.parse_args()))
    print(f"| task | {' | '.join(_get_modes())} |\n|---|{'--:|' * len(_get_modes())}")
    for group, by_mode in results.items():
        for task in next(iter(by_mode.values())):
            print(f"| {task} | {' | '.join(f'{np.mean(values[task]):.1f}' for values in by_mode.values())} |")
        means = (format_mean_over_seeds([*values.values()], 2) for values in by_mode.values())
        print(f"| **{group}** | {' | '.join(means)} |")


if __name__ == "__main__":
    main()
