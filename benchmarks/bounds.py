"""Measure the error bound's coverage and slack, and the estimate's error. `python -m benchmarks.bounds`."""

import argparse
import json
from pathlib import Path

import numpy as np
import torch

from benchmarks.harm import make_conditions, train_on_condition
from fdd_cli.commands.bound import bound
from fdd_cli.commands.train import train
from fdd_cli.runtime.workers import plan_workers, run_in_workers

METHODS = {
    "source only": {"method": "source-only"},
    "f-DD alone": {"information": 0.0, "self_training": 0.0, "estimate_mix": False, "safeguard": False},
    "default": {},
}


SPLITS = {
    "design": [
        *make_conditions("amazon", "webcam", ["balanced", "tail10", "third", "blur4"]),
        *make_conditions("webcam", "amazon", ["balanced", "tail100", "third"]),
        *make_conditions("dslr", "webcam", ["balanced", "blur4"]),
        *make_conditions("mnist", "usps", ["balanced", "noise60"]),
        "example",
    ],
    "held-out": [
        *make_conditions("amazon", "dslr", ["balanced", "tail100", "third", "noise40"]),
        *make_conditions("dslr", "amazon", ["balanced", "tail10", "third"]),
        *make_conditions("webcam", "dslr", ["balanced", "noise40"]),
        *make_conditions("usps", "mnist", ["balanced", "tail100"]),
        *make_conditions("handwritten", "printed", ["tail10"]),
    ],
}


def train_or_reuse(condition, method, directory, worker_config):
    if condition != "example":
        return train_on_condition(condition, 0, directory, worker_config, **METHODS[method])[1].run
    out = directory / f"example-{method}"
    return train(
        source="demo/printed", target="demo/handwritten", out=out, resume=True, **worker_config, **METHODS[method]
    ).run


def measure_bound(job, worker_config):
    condition, method, directory = job
    torch.set_num_threads(worker_config["threads"])
    report = bound(train_or_reuse(condition, method, directory, worker_config))
    return {
        "condition": str(condition),
        "method": method,
        "error": report.oracle.target_error,
        "bound": report.target_error_bound,
        "flexible": report.bounds["flexible/gap"].value,
        "estimate": report.target_error_estimate,
        "thresholded": report.thresholded_confidence_estimate,
    }


def format_summary(name, results):
    error, bound, flexible, estimate, thresholded = (
        np.array([result[key] for result in results])
        for key in ("error", "bound", "flexible", "estimate", "thresholded")
    )
    values = [
        np.mean(bound - error),
        np.mean(flexible - error),
        *np.abs([estimate - error, thresholded - error]).mean(1),
    ]
    return f"| {name} | {len(results)} | {np.sum(bound < error)} | {' | '.join(f'{x:.3f}' for x in values)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--half", choices=SPLITS, action="append")
    parser.add_argument("--out", type=Path, default=Path("runs/harm"), help="Runs are shared with benchmarks.harm.")
    options = parser.parse_args()
    directory = options.out.absolute()
    print("| runs | count | violations | slack | flexible critic's slack | estimate's error | ATC's error |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for split in options.half or SPLITS:
        for condition in set(SPLITS[split]) - {"example"}:
            condition.write(directory, 0)
        jobs = [(condition, method, directory) for method in METHODS for condition in SPLITS[split]]
        results = [
            future.result() for _, future in run_in_workers(measure_bound, jobs, plan_workers("auto", None, len(jobs)))
        ]
        (directory / f"bounds-{split}.json").write_text(json.dumps(results, indent=1))
        print(format_summary(split, results))
        for method in METHODS:
            print(
                format_summary(f"{split}, {method}", [result for result in results if result["method"] == method]),
                flush=True,
            )


if __name__ == "__main__":
    main()
