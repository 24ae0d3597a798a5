"""`fdd bound`."""

from pathlib import Path
from typing import Any

from fdd_cli.evaluation.drift import MIN_IMAGE_COUNT
from fdd_cli.pipeline.bound_report import compute_bound_report
from fdd_cli.pipeline.random_sample import evaluate_sample, write_sample
from fdd_cli.pipeline.run_features import RunFeatures
from fdd_cli.pipeline.stored_run import PathLike, StoredRun
from fdd_cli.schemas.theory import BoundReport
from fdd_cli.theory.generators import GENERATORS
from fdd_cli.utils.errors import InputError, make_unknown_name_error, translate_resource_errors


@translate_resource_errors()
def bound(
    run: PathLike,
    delta: float = 0.05,
    div: str = "kl",
    lambda_star: float = 0.0,
    label_these: int | None = None,
    out: PathLike = "label-these.csv",
    labels: PathLike | None = None,
    overwrite: bool = False,
    *,
    data: PathLike | None = None,
    table: bool = False,
    fail_on_drift: bool = False,
    fail_above: float | None = None,
    **settings: Any,
) -> BoundReport:
    """Bound and estimate a run's error on its target, or on `data`. Only `oracle` and `labels` use labels."""
    if not 1e-9 <= delta < 1:
        raise InputError(f"--delta is the chance of failure, such as 0.05. It lies from 1e-9 up to 1, not at {delta}.")
    if not 0 <= lambda_star <= 2:
        raise InputError(f"--lambda is a sum of two error rates, so it lies between 0 and 2, not at {lambda_star}.")
    if div not in GENERATORS:
        raise make_unknown_name_error("generator", div, GENERATORS)
    if fail_above is not None and not 0 <= fail_above < 1:
        raise InputError(f"--fail-above is an error rate, such as 0.2. It lies from 0 up to 1, not at {fail_above}.")
    if fail_on_drift and not data:
        raise InputError("--fail-on-drift compares a new batch with the run's target. Give the batch with --data.")
    features = RunFeatures(StoredRun(run, settings), data)
    sample = evaluate_sample(features.run, features.target, Path(labels).expanduser(), delta) if labels else None
    if label_these is not None:
        write_sample(features.run, features.target, label_these, Path(out).expanduser(), overwrite)
    try:
        report = compute_bound_report(features, delta, div, lambda_star)
    except InputError as error:
        if not (sample or label_these) or fail_on_drift:
            raise
        # Labels need no source, and are the one thing that still works where the bound cannot be had.
        report = BoundReport(run=str(run), delta=delta, div=div, assumptions=[f"There is no bound: {error}"])
    if fail_on_drift and report.drift is None:
        raise InputError(f"Drift shows only among {MIN_IMAGE_COUNT} or more distinct images. Give a larger batch.")
    report.data, report.shows_table = features.target.reference if data else None, table
    report.labelled_sample, report.label_these = sample, None if label_these is None else str(out)
    if sample:
        report.target_error_estimate, report.target_error_bound = sample.estimate, sample.narrowed_interval[1]
    if fail_on_drift and report.drift and report.drift.has_drifted:
        report.failures.append("The batch has drifted from the run's target.")
    if fail_above is not None and (report.target_error_bound is None or report.target_error_bound > fail_above):
        report.failures.append(f"The error may be above {fail_above:.1%}.")
    return report
