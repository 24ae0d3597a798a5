"""Measure negative transfer: the default against source-only. `python -m benchmarks.harm --half held-out`."""

import argparse
import json
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression

from benchmarks.conditions import Condition
from fdd_cli.commands.train import train
from fdd_cli.config.presets import parse_assignments
from fdd_cli.config.run_spec import FIELDS
from fdd_cli.evaluation.metrics import compute_accuracy
from fdd_cli.features.extraction import decode_lazily
from fdd_cli.features.inference import predict_rows
from fdd_cli.models.heads import standardize
from fdd_cli.pipeline.stored_run import StoredRun
from fdd_cli.runtime.workers import plan_workers, run_in_workers

OFFICE_CONDITIONS = [
    "balanced",
    "tail10",
    "tail100",
    "third",
    "unknown",
    "skewed-source",
    "only50",
    "no-shift",
    "few-classes+tail10",
]


def make_conditions(source, target, kinds):
    return [Condition(source, target, kind) for kind in kinds]


SPLITS = {
    "design": [
        *make_conditions("amazon", "webcam", OFFICE_CONDITIONS),
        *make_conditions("webcam", "amazon", OFFICE_CONDITIONS),
        *make_conditions("mnist", "usps", ["tail100", "third"]),
        *make_conditions("printed", "handwritten", ["balanced", "tail100"]),
    ],
    "held-out": [
        *make_conditions("amazon", "dslr", [kind for kind in OFFICE_CONDITIONS if kind != "no-shift"]),
        *make_conditions("dslr", "amazon", OFFICE_CONDITIONS),
        *make_conditions("usps", "mnist", ["balanced", "tail100", "third", "unknown"]),
        *make_conditions("handwritten", "printed", ["tail10"]),
    ],
}


def train_on_condition(condition, seed, directory, worker_config, **settings):
    files = condition.write(directory, seed)
    name = "-".join([condition.source, condition.target, condition.kind, str(seed), *map(str, settings.values())])
    fixed = {
        "preset": condition.preset,
        "seed": seed,
        "save_backbone": False,
        "evaluations": 1,
        "out": directory / name,
    }
    return files, train(
        source=files["source"], target=files["target"], resume=True, **fixed, **worker_config, **settings
    )


def predict_logistic(run, source, evaluation):
    """Fit logistic regression on the source's features (pixels if not frozen), and predict `evaluation`."""

    def get_features(samples):
        if run.spec.model.frozen:
            return standardize(torch.from_numpy(run.load_inputs(samples, "").read()), run.model.backbone.widths).numpy()
        return decode_lazily(samples, run.model.backbone, run.device_context).read().reshape(len(samples), -1) / 255

    model = LogisticRegression(max_iter=200).fit(get_features(source.samples), run.match_labels(source).indices)
    return model.predict(get_features(evaluation.samples))


def measure_accuracies(job, worker_config):
    condition, seed, directory, settings = job
    torch.set_num_threads(worker_config["threads"])
    files, report = train_on_condition(condition, seed, directory, worker_config, **settings)
    run = StoredRun(report.run, {})
    evaluation = run.open_dataset(files["scored"])
    labels, rows = run.match_labels(evaluation).indices, run.load_inputs(evaluation.samples, "")
    baseline = run.models.split_candidates()["source-only"]
    return {
        "condition": str(condition),
        "logistic": compute_accuracy(predict_logistic(run, run.open_dataset(files["source"]), evaluation), labels),
        "source_only": compute_accuracy(predict_rows(baseline, rows, run.device_context).classes, labels),
        "default": compute_accuracy(predict_rows(run.model, rows, run.device_context).classes, labels),
        "adapted_on_target": report.adapted.target_accuracy,
        "selection": report.selection.model_dump(),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--half", choices=SPLITS, default="held-out")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, default=Path("runs/harm"))
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    conditions, directory = SPLITS[options.half], options.out.absolute()
    settings = parse_assignments(options.set, FIELDS)
    for condition in conditions:
        condition.write(directory, 0)  # Shared image files are written before the workers start.
    jobs = [(condition, seed, directory, settings) for seed in range(options.seeds) for condition in conditions]
    results = [
        future.result()
        for _, future in run_in_workers(measure_accuracies, jobs, plan_workers("auto", options.workers, len(jobs)))
    ]
    (directory / f"{options.half}.json").write_text(json.dumps(results, indent=1))

    print("| condition | logistic regression | source only | default | adapted model selected |\n|---|--:|--:|--:|--:|")
    table = []
    for condition in conditions:
        condition_results = [result for result in results if result["condition"] == str(condition)]
        table.append(
            [100 * np.mean([r[key] for r in condition_results]) for key in ("logistic", "source_only", "default")]
        )
        selected_count = sum(result["selection"]["kept"] == "adapted" for result in condition_results)
        print(
            f"| {condition} | {' | '.join(f'{x:.1f}' for x in table[-1])} | {selected_count}/{len(condition_results)} |"
        )
    gains = np.array(table)[:, 2:] - np.array(table)[:, :2]
    for name, column in zip(("logistic regression", "source only"), gains.T, strict=True):
        print(f"Against {name}: mean {column.mean():+.1f}, worst {column.min():+.1f}, {(column < -1).sum()} below -1")


if __name__ == "__main__":
    main()
