"""Measure the gain from a few labels, and the time of `label` and `adapt`. `python -m benchmarks.labels [PART...]`.

Labels come from the targets' directories, and all metrics exclude the labelled images. Runs without labels are shared
with benchmarks.fields.
"""

import argparse
import os
import resource
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks import inputs
from benchmarks.fields import DESIGN_FIELDS, TASKS, Task, train_or_reuse
from benchmarks.processes import run_fdd
from fdd_cli.annotation.active_learner import ActiveLearner
from fdd_cli.commands.adapt import adapt_run
from fdd_cli.commands.train import train
from fdd_cli.data.cache import get_cache_root
from fdd_cli.data.classes import UNKNOWN
from fdd_cli.data.split import deduplicate
from fdd_cli.features.inference import predict_features
from fdd_cli.numerics.linear_models import fit_logistic
from fdd_cli.pipeline.run_features import RunFeatures
from fdd_cli.pipeline.stored_run import StoredRun
from fdd_cli.uncertainty.calibration import (
    CalibrationSet,
    calibrate_with_annotations,
    fit_calibrator,
    fit_logistic_weights,
)
from fdd_cli.utils.files import write_csv

DRAW_COUNT, LABEL_COUNTS = 3, (20, 50)
#: The prior standard deviation of each calibrator weight after label correction. 0 excludes a signal.
PRIOR_STD = torch.tensor([[0.0] * 8, [5, 0, 0, 5, 5, 5, 5, 5]])


class LabellingTask:
    """A run's deduplicated target with its true labels, and the steps of `label` and `adapt` on it."""

    def __init__(self, task, directory):
        self.run = run = StoredRun(train_or_reuse(task, "default", 0, directory, {}).run, {})
        run_features = RunFeatures(run)
        samples, self.class_count = deduplicate(run_features.target.samples), len(run.classes.names)
        self.labels = torch.from_numpy(run.classes.match(run_features.target, samples).indices)
        self.images = replace(run_features.load_features(samples, "the target", ()), labels=self.labels)
        self.features = self.images.read(run.model.backbone.name)
        self.learner = ActiveLearner(run.model, run_features.sample, run.spec.annotation, run.device_context)
        self.initial_predictions = self.predict(run.model.head)[0]

    def predict(self, head):
        predictions = predict_features(head, self.features, self.run.device_context)
        return torch.from_numpy(predictions.labels), predictions

    def fit_correction(self, rows, error_count=0, seed=0):
        """Fit the label correction to the labels of `rows`, of which `error_count` are replaced by a random class."""
        annotated, rng = self.images.subset(np.sort(rows)), np.random.default_rng(seed)
        labels, corrupted = annotated.required_labels.clone(), rng.permutation(len(rows))[:error_count]
        offsets = torch.from_numpy(rng.integers(1, self.class_count, error_count))
        labels[corrupted] = (labels[corrupted] + offsets) % self.class_count
        is_representative = torch.ones(len(rows), dtype=torch.bool)
        return self.learner.fit_label_correction(replace(annotated, labels=labels), is_representative, self.class_count)

    def get_unlabelled(self, rows):
        return np.setdiff1d(np.arange(len(self.images)), rows)

    def measure_accuracy(self, predicted, rows):
        return 100 * float((predicted == self.labels)[self.get_unlabelled(rows)].float().mean())

    def predict_logistic(self, rows):
        features = self.images.read_standardized(self.run.model.backbone)
        features = features - features.mean(0)
        return fit_logistic(features[rows], self.labels[rows], self.class_count, penalty=1)(features).argmax(1)


def _print_table(columns, tasks, heading="task"):
    """Print the mean over draws for each task and column. `columns` maps column name to task to values."""
    means = {name: np.array([np.mean(values[task]) for task in tasks]) for name, values in columns.items()}
    is_design = np.array([task.field in DESIGN_FIELDS for task in tasks])
    rows = {str(task): [i] for i, task in enumerate(tasks)} | {"**mean**": slice(None)}
    rows |= {"design fields": is_design, "other fields": ~is_design} if 0 < is_design.sum() < len(tasks) else {}
    print(f"| {heading} | " + " | ".join(means) + " |\n|---" + "|--:" * len(means) + "|")
    for name, selection in rows.items():
        print(f"| {name} | " + " | ".join(f"{values[selection].mean():.1f}" for values in means.values()) + " |")
    print(flush=True)


def measure_accuracy(directory):
    """Compare queried, random and noisy labels, and logistic regression on random labels alone."""
    tasks, results, gains = (
        TASKS["fields"],
        defaultdict(lambda: defaultdict(list)),
        defaultdict(lambda: defaultdict(list)),
    )
    for task in tasks:
        case = LabellingTask(task, directory)
        results["no labels"][task].append(case.measure_accuracy(case.initial_predictions, []))
        for draw in range(DRAW_COUNT):
            queries = case.learner.select_queries(case.images, None, max(LABEL_COUNTS), draw)
            random = np.random.default_rng(draw).permutation(len(case.images))
            for count in LABEL_COUNTS:
                strategies = {"queried": (queries, 0), "random": (random, 0), "10% incorrect": (queries, count // 10)}
                for strategy, (rows, error_count) in strategies.items():
                    after = case.measure_accuracy(
                        case.predict(case.fit_correction(rows[:count], error_count, draw)[0])[0], rows[:count]
                    )
                    results[f"{count} {strategy}"][task].append(after)
                    gains[f"{count} {strategy}"][task].append(
                        after - case.measure_accuracy(case.initial_predictions, rows[:count])
                    )
            for count in (*LABEL_COUNTS, 100):
                results[f"{count} logistic"][task].append(
                    case.measure_accuracy(case.predict_logistic(random[:count]), random[:count])
                )
        # Cross-check the steps above against the command.
        with tempfile.TemporaryDirectory() as temp_directory:
            report = adapt_run(case.run.directory.path, label_budget=LABEL_COUNTS[0], out=Path(temp_directory, "run"))
        results["20 by `adapt`, one draw"][task].append(100 * report.target.accuracy)
    _print_table(results, tasks)
    worst = {name: min(map(np.mean, values.values())) for name, values in gains.items()}
    print("Worst task against no labels: " + ", ".join(f"{name} {gain:+.1f}" for name, gain in worst.items()) + "\n")


def measure_calibration(directory):
    """Measure calibration after 0, 20 and 50 labels, with and without unknown classes."""
    results, fit_data = defaultdict(lambda: defaultdict(list)), []
    tasks = list(dict.fromkeys([*TASKS["fields"], *TASKS["whole"]]))
    for task in tasks:
        case = LabellingTask(task, directory)
        run, true_labels = case.run, case.labels
        queries = case.learner.select_queries(case.images, None, max(LABEL_COUNTS), 0)
        for count in (0, *LABEL_COUNTS):
            rows, head = np.sort(queries[:count]).astype(int), run.model.head
            unlabelled = case.get_unlabelled(rows)
            if count:
                head, out_of_fold = case.fit_correction(rows)
                calibrator = fit_calibrator(run.models, case.learner.sample, run.device_context)
                is_representative = torch.ones(count, dtype=torch.bool)
                calibrate_with_annotations(
                    calibrator, case.features[rows], true_labels[rows], is_representative, out_of_fold
                )
                with torch.no_grad():
                    probabilities = head(case.features[unlabelled]).exp()
                head.calibrator = calibrator
                if task.field in DESIGN_FIELDS:
                    signals = calibrator.compute_signals(case.features[unlabelled], probabilities)
                    fit_data.append(
                        CalibrationSet(
                            signals,
                            probabilities.argmax(1) == true_labels[unlabelled],
                            true_labels[unlabelled] == UNKNOWN,
                        )
                    )
            predicted, predictions = case.predict(head)
            is_correct, confidence = (
                (predicted == true_labels).numpy()[unlabelled],
                predictions.confidence[unlabelled].astype(float),
            )
            gaps = np.bincount(np.minimum(10 * confidence, 9).astype(int), confidence - is_correct)
            results[f"accuracy, {count}"][task].append(100 * is_correct.mean())
            results[f"estimate, {count}"][task].append(100 * confidence.mean())
            results[f"calibration error, {count}"][task].append(100 * np.abs(gaps).sum() / len(unlabelled))
    _print_table(results, TASKS["fields"], "shared classes")
    _print_table(results, [task for task in tasks if task.kind == "whole"], "with unknown classes")
    sample_weights = torch.cat([torch.full((len(values.signals),), 100 / len(values.signals)) for values in fit_data])
    weights = fit_logistic_weights(
        CalibrationSet(*map(torch.cat, zip(*fit_data, strict=True))), 0 * PRIOR_STD, PRIOR_STD, sample_weights
    )
    print(
        "CORRECTED_WEIGHTS, fitted on the design fields:", tuple(weights[1].double().round(decimals=2).tolist()), "\n"
    )


def measure_new_targets(directory):
    """Compare `adapt --target` with `train`. The parent run's target is its source."""
    for tasks in (TASKS["fields"], TASKS["office31"]):
        results = defaultdict(dict)
        for task in tasks:
            (source, target), subdirectory = (
                task.write_lists(directory),
                directory / "children" / f"{task.source}-{task.target}",
            )
            parent = {
                "out": subdirectory / "parent",
                "steps": 1,
                "evaluations": 1,
                "save_backbone": False,
                "resume": True,
            }
            train(source=source, target=source, **parent)
            child = adapt_run(
                subdirectory / "parent", target=target, steps=None, out=subdirectory / "child", resume=True
            )
            results["train"][task] = 100 * train_or_reuse(task, "default", 0, directory, {}).target.accuracy
            results["adapt"][task] = 100 * child.target.accuracy
        _print_table(results, tasks)


def _measure_cpu_seconds(cache, *args):
    """Return the CPU time of `fdd *args`, which depends less on other load than wall-clock time does."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run_fdd(cache, *args, "--quiet")
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _time_round(cache, subdirectory, name, *task):
    seconds = [_measure_cpu_seconds(cache, "train", *task, "--out", subdirectory / "first")]
    seconds.append(_measure_cpu_seconds(cache, "label", subdirectory / "first", "--out", subdirectory / "queries.csv"))
    paths = [line.split(",")[0] for line in (subdirectory / "queries.csv").read_text("utf-8").splitlines()[1:]]
    write_csv(subdirectory / "labels.csv", ["path", "label"], ((path, Path(path).parent.name) for path in paths))
    seconds.append(
        _measure_cpu_seconds(
            cache,
            "adapt",
            subdirectory / "first",
            "--labels",
            subdirectory / "labels.csv",
            "--out",
            subdirectory / "next",
        )
    )
    ratios = [f"{values:.1f} ({values / seconds[0]:.2f})" for values in seconds[1:]]
    print(f"| {name} | {seconds[0]:.1f} | {' | '.join(ratios)} |", flush=True)


_TIME_HEADER = "| target | `train`, CPU seconds | `label` | `adapt --labels` |\n|---|--:|--:|--:|"


def measure_time(directory):
    """Time `train`, `label` and `adapt` on one thread with a warm cache."""
    print(_TIME_HEADER)
    for task in (Task("plant_disease", "lab", "field"), Task("office31", "webcam", "amazon")):
        LabellingTask(task, directory)
        source, target = task.write_lists(directory)
        with tempfile.TemporaryDirectory() as temp_directory:
            _time_round(get_cache_root().parent, Path(temp_directory), task, "--source", source, "--target", target)


def measure_scaling(directory):
    """Time `train`, `label` and `adapt` with LeNet on large MNIST targets. `train` starts with an empty cache."""
    print(_TIME_HEADER)
    for count in (10_000, 100_000):
        with tempfile.TemporaryDirectory() as temp_directory:
            subdirectory = Path(temp_directory)
            source, _ = inputs.write_digit_task(subdirectory / "few", 2000)
            target_args = [
                word
                for subset in inputs.write_digit_task(subdirectory / "many", count)
                for word in ("--target", subset)
            ]
            small_args = ["--preset", "frozen", "--backbone", "lenet", "--image-size", 28, "--steps", 100]
            _time_round(
                subdirectory / "cache", subdirectory, f"{count:,} images", "--source", source, *target_args, *small_args
            )


PARTS = {
    "accuracy": measure_accuracy,
    "confidence": measure_calibration,
    "targets": measure_new_targets,
    "time": measure_time,
    "growth": measure_scaling,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", choices=PARTS, metavar="PART", help=f"Any of {', '.join(PARTS)}. Default: all."
    )
    parser.add_argument("--out", type=Path, default=Path("runs/fields"))
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    for name in options.parts or PARTS:
        PARTS[name](options.out.absolute())


if __name__ == "__main__":
    main()
