"""Accuracy on the ten field tasks and Office-31, with one setting for all. `python -m benchmarks.fields`.

The data root needs `fields/FIELD/DOMAIN/CLASS/` and `office31/`. Finished runs are reused, also by other benchmarks.
"""

import argparse
from itertools import permutations
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.conditions import list_images
from fdd_cli.commands.train import train
from fdd_cli.reporting.sweep_results import Average
from fdd_cli.runtime.workers import plan_workers, run_in_workers
from fdd_cli.utils.files import write_csv

#: Hyperparameters were selected on the first three.
FIELDS = {
    "blood_cells": ("bccd", "jiangxi"),
    "solar_cells": ("mono", "poly"),
    "traffic_signs": ("germany", "belgium"),
    "plant_disease": ("lab", "field"),
    "aerial": ("eurosat", "rsscn7"),
}
DESIGN_FIELDS = list(FIELDS)[:3]
ALL_FIELDS = FIELDS | {
    "waste": ("trashnet", "web"),
    "fruit": ("studio", "store"),
    "breast_ultrasound": ("cairo", "ciudad_real"),
}
VARIANTS = {
    "default": {},
    "best": {"preset": "best"},
    "best without names": {"preset": "best", "names": False},
    "f-DD alone": {"alone": True},
    "without f-DD": {"weight": 0.0},
    **{f"alignment {name}": {"alignment": name} for name in ("none", "predicted-mix", "source-mix")},
}


class Task(NamedTuple):
    #: A key of ALL_FIELDS, or "office31".
    field: str
    source: str
    target: str
    #: "shared" has the classes of both domains, "whole" adds the target's other classes, and "open" splits 10/10/11.
    kind: str = "shared"

    def __str__(self):
        return f"{self.source}→{self.target}" + f" {self.kind}" * (self.kind != "shared")

    def write_lists(self, directory):
        """Write the source and target list files, and return their paths."""
        prefix = "" if self.field == "office31" else f"fields/{self.field}/"
        source, target = (list_images(prefix + name, directory) for name in (self.source, self.target))
        shared = sorted({label for _, label in source} & {label for _, label in target})
        known = shared[:20] if self.kind == "open" else shared
        present = {"shared": shared, "open": shared[:10] + shared[20:]}.get(self.kind)
        domain_rows = (
            [row for row in source if row[1] in known],
            [row for row in target if not present or row[1] in present],
        )
        files = [directory / "lists" / f"{self.source}-{self.target}-{self.kind}-{role}.csv" for role in ("s", "t")]
        for file, rows in zip(files, domain_rows, strict=True):
            write_csv(file, ["path", "label"], rows)
        return files


def get_field_tasks(kind="shared", fields=FIELDS):
    # Blood and solar cells have no other classes, so their whole targets are their shared ones.
    return [
        Task(field, *pair, "shared" if field in DESIGN_FIELDS[:2] else kind)
        for field, domains in fields.items()
        for pair in permutations(domains)
    ]


def get_office_tasks(kind="shared"):
    return [Task("office31", *pair, kind) for pair in permutations(("amazon", "dslr", "webcam"), 2)]


TASKS = {"fields": get_field_tasks(), "whole": get_field_tasks("whole"), "office31": get_office_tasks()}


def train_or_reuse(task, variant, seed, directory, worker_config, **settings):
    """Return the report of a run, training it unless it is already in `directory`."""
    source, target = task.write_lists(directory)
    out = directory / "-".join([*task[1:], variant.replace(" ", "-"), *settings, str(seed)])
    fixed = {"seed": seed, "save_backbone": False, "evaluations": 1, "resume": True, "out": out}
    return train(source=source, target=target, **fixed, **worker_config, **VARIANTS[variant], **settings)


def _run_job(job, worker_config):
    torch.set_num_threads(worker_config["threads"])
    return train_or_reuse(*job, worker_config)


def format_mean_over_seeds(values, error_decimals=1):
    """Format the mean of `values` (tasks, seeds), with its standard error over seeds."""
    average = Average.from_values(np.mean(values, 0).tolist())
    error = "" if average.standard_error is None else f" ± {average.standard_error:.{error_decimals}f}"
    return f"{average.mean:.2f}{error}"


def _print_table(tasks, reports, variants, seeds):
    def collect(variant, metric):
        return np.array([[100 * metric(reports[task, variant, seed]) for seed in seeds] for task in tasks])

    def get_best_accuracy(report):
        return max(report.target.accuracy, *(candidate.target_accuracy for candidate in report.candidates.values()))

    columns = {variant: collect(variant, lambda report: report.target.accuracy) for variant in variants}
    first = variants[0]
    columns = {"source only": collect(first, lambda report: report.source_only.target_accuracy)} | columns
    columns[f"{first}, balanced"] = collect(first, lambda report: report.target.balanced_accuracy)
    columns[f"{first}, oracle candidate"] = collect(first, get_best_accuracy)
    print("| task | " + " | ".join(columns) + " |\n|---" + "|--:" * len(columns) + "|")
    for i, task in enumerate(tasks):
        print(f"| {task} | " + " | ".join(f"{column[i].mean():.1f}" for column in columns.values()) + " |")
    is_design = np.array([task.field in DESIGN_FIELDS for task in tasks])
    groups = {"three design fields": is_design, "two other fields": ~is_design} if is_design.any() else {}
    for name, mask in (groups | {"mean": slice(None)}).items():
        print(
            f"| **{name}** | " + " | ".join(format_mean_over_seeds(column[mask]) for column in columns.values()) + " |"
        )
    worst = (columns[first] - columns["source only"]).mean(1).min()
    print(f"\nWorst task of {first} against source only: {worst:+.1f}\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", choices=TASKS, nargs="+", default=list(TASKS))
    parser.add_argument("--variants", choices=VARIANTS, nargs="+", default=["default", "best"])
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, default=Path("runs/fields"))
    options = parser.parse_args()
    seeds, reports = range(options.seeds), {}
    for name in options.tasks:
        keys = [(task, variant, seed) for seed in seeds for variant in options.variants for task in TASKS[name]]
        jobs = [(*key, options.out.absolute()) for key in keys]
        for index, future in run_in_workers(_run_job, jobs, plan_workers("auto", options.workers, len(jobs))):
            reports[keys[index]] = future.result()
        _print_table(TASKS[name], reports, options.variants, seeds)


if __name__ == "__main__":
    main()
