"""Evaluate confidence, novelty, the error estimate and the error bound. `python -m benchmarks.trust`.

Constants are evaluated by leave-one-field-out cross-validation, with Office-31 as one field. The last lines are the
constants fitted on all fields, which fdd uses. Runs are shared with benchmarks.fields.
"""

import argparse
from collections import Counter
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from scipy.stats import rankdata

from benchmarks.fields import TASKS, Task, get_office_tasks, train_or_reuse
from fdd_cli.commands.train import train
from fdd_cli.data.classes import UNKNOWN
from fdd_cli.evaluation.metrics import compute_metrics
from fdd_cli.models.calibrator import SIGNALS, compute_probabilities
from fdd_cli.pipeline.run_features import RunFeatures
from fdd_cli.pipeline.stored_run import StoredRun
from fdd_cli.runtime.workers import plan_workers, run_in_workers
from fdd_cli.theory.confidence_limits import BinomialCount, estimate_prediction_powered_rate
from fdd_cli.uncertainty.calibration import CalibrationSet, fit_calibrator, fit_logistic_weights
from fdd_cli.uncertainty.error_estimation import ErrorEstimator, compute_upper_limit

DIGITS = [Task("digits", "mnist", "usps"), Task("digits", "usps", "mnist")]
GROUPS = {
    "fields, shared": TASKS["fields"],
    "fields, whole": TASKS["whole"],
    "Office-31": TASKS["office31"],
    "Office-31 10/10/11": get_office_tasks("open"),
}
CONFIDENCE_SIGNALS = ("bias", "kNN", "ensemble", "class precision")
#: The signals that novelty and confidence use, without and with --open-set.
USED_SIGNALS = {
    False: (("bias", "source OOD"), CONFIDENCE_SIGNALS),
    True: (("bias", "target OOD"), (*CONFIDENCE_SIGNALS, "target OOD")),
}
IMAGES_PER_FIELD, PRIOR_STD = 300, 5.0
LABEL_COUNT, DRAW_COUNT = 100, 500


def train_task(job, worker_config):
    task, _, seed, directory = job
    torch.set_num_threads(worker_config["threads"])
    if task in DIGITS:
        out = directory / f"{task.source}-{task.target}-{seed}"
        return train(source=task.source, target=task.target, seed=seed, out=out, resume=True, **worker_config).run
    return train_or_reuse(*job, worker_config, **({"open_set": True} if task.kind == "open" else {})).run


class EvaluatedRun:
    """A run with the true labels and calibrator signals of its target."""

    def __init__(self, task, path):
        self.task, self.run = task, StoredRun(path, {})
        run_features, self.head = RunFeatures(self.run), self.run.model.head
        self.sample, self.images = run_features.sample, run_features.target_features
        self.labels = self.run.classes.match(run_features.target, run_features.target_sample)
        self.head.calibrator = None
        self.calibrator = fit_calibrator(self.run.models, self.sample, self.run.device_context)
        features, labels = self.images.read(self.run.model.backbone.name), torch.from_numpy(self.labels.indices)
        with torch.no_grad():
            probabilities = self.head.cpu()(features).exp()
        signals = self.calibrator.compute_signals(features, probabilities)
        self.data = CalibrationSet(signals, probabilities.argmax(1) == labels, labels == UNKNOWN)

    def build_estimator(self, weights, open_set=False):
        self.calibrator.weights, self.calibrator.threshold = weights, torch.tensor(0.5 if open_set else 1.0)
        self.head.calibrator = self.calibrator
        return ErrorEstimator(self.run.models, self.sample, self.images, self.run.device_context)

    @cached_property
    def ood_score(self):
        return self.build_estimator(self.calibrator.weights).ood_score

    def compute_min_allowance(self, weights):
        _, confidence = compute_probabilities(self.data.signals, weights)
        limit = compute_upper_limit(1 - float(confidence.mean()), len(confidence))
        return (1 - float(self.data.is_correct.float().mean()) - limit) / (1 - limit) / self.ood_score


def fit_calibration(cases, open_set):
    """Fit calibrator weights with equal weight per field. `open_set` selects the targets with unknown classes."""
    cases = [c for c in cases if (c.data.is_unknown.any() if open_set else c.task.kind != "open")]
    runs, sizes = Counter(case.task.field for case in cases), [len(case.images) for case in cases]
    sample_weights = [
        torch.full((n,), IMAGES_PER_FIELD / runs[c.task.field] / n) for c, n in zip(cases, sizes, strict=True)
    ]
    data = CalibrationSet(*map(torch.cat, zip(*(case.data for case in cases), strict=True)))
    prior_std = torch.tensor([[PRIOR_STD * (name in used) for name in SIGNALS] for used in USED_SIGNALS[open_set]])
    return fit_logistic_weights(data, torch.zeros_like(prior_std), prior_std, torch.cat(sample_weights))


def fit_constants(cases):
    """Return the weights, and the minimum allowance at which the closed-set bound holds with unknown classes."""
    weights = {open_set: fit_calibration(cases, open_set) for open_set in USED_SIGNALS}
    return weights, max(case.compute_min_allowance(weights[False]) for case in cases if case.data.is_unknown.any())


def compute_auroc(values, flags):
    if flags.all() or not flags.any():
        return np.nan
    return (rankdata(values)[flags].mean() - (flags.sum() + 1) / 2) / np.sum(~flags)


def measure_interval(is_error, error_probability):
    """Return the prediction-powered interval's width relative to Clopper-Pearson, and its coverage."""
    rng = np.random.default_rng(0)
    samples = [rng.choice(len(is_error), LABEL_COUNT, replace=False) for _ in range(DRAW_COUNT)]
    low, high = np.array(
        [
            estimate_prediction_powered_rate(is_error[rows], error_probability[rows], error_probability)[1]
            for rows in samples
        ]
    ).T
    exact = np.diff([BinomialCount(int(is_error[rows].sum()), LABEL_COUNT).interval() for rows in samples])
    return np.mean(high - low) / exact.mean(), np.mean((low <= is_error.mean()) & (is_error.mean() <= high))


def evaluate_run(case, weights, allowance):
    open_set = case.task.kind == "open"
    estimator = case.build_estimator(weights[open_set], open_set)
    predictions, estimate = estimator.predictions, estimator.estimate_error(allowance=allowance)
    is_correct, confidence = predictions.labels == case.labels.indices, predictions.confidence.astype(float)
    error, bins = 1 - is_correct.mean(), np.minimum(10 * confidence, 9).astype(int)
    width, coverage = measure_interval(1.0 - is_correct, 1 - confidence)
    return {
        "error": error,
        "estimate": estimate.error_estimate,
        "bound": estimate.error_bound,
        "calibration error": np.abs(np.bincount(bins, confidence - is_correct)).sum() / len(is_correct),
        "AUROC of confidence": compute_auroc(confidence, is_correct),
        "AUROC of novelty": compute_auroc(predictions.novelty, case.labels.indices == UNKNOWN),
        "H-score": compute_metrics(predictions.labels, case.labels, case.run.classes.names).h_score
        if open_set
        else np.nan,
        "absolute error": abs(estimate.error_estimate - error),
        "slack": estimate.error_bound - error,
        "violated": estimate.error_bound < error,
        "cannot tell": estimate.cannot_tell is not None,
        "relative interval width": width,
        "interval coverage": coverage,
    }


def format_cell(values):
    """Format the count of true values for booleans, and otherwise the mean without NaNs."""
    values = np.array(values)
    if values.dtype == bool:
        return str(values.sum())
    return "" if np.isnan(values).all() else f"{np.nanmean(values):.3f}"


def print_table(rows):
    columns = list(next(iter(rows.values()))[0])
    print("| | " + " | ".join(columns) + " |\n|---" + "|--:" * len(columns) + "|")
    for name, results in rows.items():
        print(f"| {name} | " + " | ".join(format_cell([result[key] for result in results]) for key in columns) + " |")
    print()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variant", choices=["default", "best"], default="default")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--digits", action="store_true", help="Also evaluate two digit tasks, without fitting on them.")
    parser.add_argument("--workers", type=int)
    parser.add_argument("--out", type=Path, default=Path("runs/fields"))
    options = parser.parse_args()
    groups = GROUPS | ({"Digits": DIGITS} if options.digits else {})
    tasks = list(dict.fromkeys(task for group in groups.values() for task in group))
    jobs = [(task, options.variant, options.seed, options.out.absolute()) for task in tasks]
    runs = {
        tasks[i]: future.result()
        for i, future in run_in_workers(train_task, jobs, plan_workers("auto", options.workers, len(jobs)))
    }
    cases = [EvaluatedRun(task, runs[task]) for task in tasks]
    training_cases = [case for case in cases if case.task not in DIGITS]
    leave_one_out = {
        field: fit_constants([case for case in training_cases if case.task.field != field])
        for field in {"digits", *(task.field for task in tasks)}
    }
    results = {case.task: evaluate_run(case, *leave_one_out[case.task.field]) for case in cases}
    print_table({task: [result] for task, result in results.items()})
    print_table({name: [results[task] for task in group] for name, group in groups.items()})
    weights, allowance = leave_one_out.pop("digits")
    print("With the constants that were fitted on all of them:\n")
    results = {case.task: evaluate_run(case, weights, allowance) for case in cases}
    print_table({name: [results[task] for task in group] for name, group in groups.items()})
    print(
        "Allowance without each field:", {field: round(values[1], 2) for field, values in sorted(leave_one_out.items())}
    )
    print("WEIGHTS =", {key: values.double().round(decimals=2).tolist() for key, values in weights.items()})
    print(f"ALLOWANCE = {allowance:.2f}")


if __name__ == "__main__":
    main()
