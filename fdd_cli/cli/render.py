"""Render each report type as lines and tables for the terminal."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from functools import singledispatch
from pathlib import Path

from pydantic import BaseModel
from rich import box
from rich.console import RenderableType
from rich.filesize import decimal
from rich.table import Table

from fdd_cli.cli.console import escape_text
from fdd_cli.reporting.sweep_results import SweepPlan, SweepReport
from fdd_cli.schemas import data as data_reports
from fdd_cli.schemas.annotations import MIN_REPRESENTATIVE_LABELS, Change, LabelReport, LabelSummary
from fdd_cli.schemas.runs import ErrorEstimate, EvalReport, PredictReport, TrainReport
from fdd_cli.schemas.theory import Bound, BoundReport, DivergenceReport
from fdd_cli.utils.files import to_json
from fdd_cli.utils.text import format_list, format_percent

Lines = Iterator[RenderableType]
_MAX_MATRIX_CLASSES = 12
_MAX_LABEL_ISSUES = 20
_MAX_TRANSITIONS = 5


def _format_interval(interval: Sequence[float]) -> str:
    return f"{format_percent(interval[0])} to {format_percent(interval[1])}"


def make_table(header: Sequence[str], rows: Iterable[Sequence[object]], text_columns: int = 1) -> Table:
    """Return a table whose first `text_columns` columns are left-aligned, and whose other columns are right-aligned."""
    result = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for column, name in enumerate(header):
        result.add_column(escape_text(name), justify="left" if column < text_columns else "right", overflow="fold")
    for row in rows:
        result.add_row(*map(escape_text, row))
    return result


def _format_counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in counts.items())


def _render_exclusions(unknown: dict[str, int], skipped: dict[str, str]) -> Lines:
    if unknown:
        yield f"Classes that are not in the source: {_format_counts(unknown)}"
    if skipped:
        yield f"Skipped {len(skipped):,} unreadable image(s)."


def _format_accuracy_interval(errors: Sequence[float]) -> str:
    """Format the error interval `errors`, (low, high), as an accuracy interval."""
    return f"{1 - errors[1]:.0%} to {1 - errors[0]:.0%}"


def _render_error_estimate(verdict: ErrorEstimate) -> RenderableType:
    interval_text = _format_accuracy_interval(verdict.error_range)
    if verdict.cannot_tell:
        return escape_text(f"Cannot estimate accuracy without labels ({interval_text}): {verdict.cannot_tell}.", "bold")
    return escape_text(f"Estimated accuracy: {1 - verdict.error_estimate:.0%} ({interval_text}).", "bold")


def _format_labelling_hint(run: str, data: str | None = None) -> str:
    arguments = ["fdd", "bound", run, *(["--data", data] if data else []), "--label-these", "100"]
    return f"Next, label a random sample to measure the accuracy: {shlex.join(arguments)}"


@singledispatch
def render_report(report: BaseModel) -> Lines:
    """Yield the lines and tables of `report`, dispatching on its type."""
    raise NotImplementedError(type(report))


@render_report.register
def _render_train(report: TrainReport) -> Lines:
    target, run = report.target, shlex.quote(report.run)
    yield ""
    weights = report.selection.shares
    rows = [
        (
            name,
            f"{weights[name]:.0%}" if name in weights else "",
            format_percent(candidate.source_accuracy),
            format_percent(candidate.target_accuracy),
        )
        for name, candidate in report.candidates.items()
    ]
    yield make_table(["candidate", "weight", "source validation", "target"], rows)
    if report.additions:
        yield f"Adapted with {' + '.join([report.method, *report.additions])}."
    yield f"Selected: {report.selection.kept}. {report.selection.reason}"
    class_prior = sorted(report.class_mix.items(), key=lambda item: -item[1])
    entries = [f"{name} {fraction:.1%}" for name, fraction in class_prior]
    yield "Estimated class prior: " + ", ".join(entries if len(entries) <= 12 else [*entries[:6], "…", *entries[-3:]])
    if report.oracle:
        best_accuracy = format_percent(report.oracle.best_target_accuracy)
        yield f"Oracle (best step by target labels, not saved): {best_accuracy} at step {report.oracle.step:,}"
    yield from _render_exclusions(target.unknown_classes, report.skipped)
    if report.selection.set_aside:
        yield f"{report.selection.set_aside:,} target image(s) were excluded from adaptation as outliers."
    yield f"Saved to {report.run} after {report.steps:,} steps and {report.seconds:.0f} s. To use it:"
    if target.interval:
        yield f"  fdd eval {run}"
    yield f"  fdd predict {run} {shlex.quote(target.domain)} --out predictions.csv"
    yield f"  fdd review {run}"
    yield f"  fdd report {run}\n"
    if target.interval:
        text = f"Target accuracy: {format_percent(target.accuracy)} (95% interval {_format_interval(target.interval)})"
        if target.unknown_classes and target.overall_accuracy is not None:
            text += f" on known classes, and {format_percent(target.overall_accuracy)} on all images"
        yield escape_text(f"{text}, measured on the target's labels.", "bold")
    if report.labels:
        yield from _render_annotations(report.labels, report.run, report.change.new_labels if report.change else None)
    if report.change:
        yield from _render_changes(report.change, target.accuracy)
    if report.verdict:
        yield _render_error_estimate(report.verdict)
    yield f"For a new batch: fdd bound {run} --data DIR" if target.interval else _format_labelling_hint(report.run)


@render_report.register
def _render_queries(report: LabelReport) -> Lines:
    yield f"Wrote {report.count:,} images to {report.out}, the most useful first."
    yield f"Fill in the label column with {format_list(report.classes, 40)}."
    yield f"Write '{report.no_class}' for an image in none of these classes, or leave it blank if unsure. Then:"
    target = [] if report.is_target else ["--target", report.data]
    yield "  fdd adapt " + shlex.join([report.run, *target, "--labels", report.out, "--out", f"{report.run}-next"])
    yield _format_selection_bias_note(report.run)


def _render_annotations(labels: LabelSummary, run: str, new_count: int | None) -> Lines:
    origin_text = f", of which {labels.from_folders:,} came from the target dataset" if labels.from_folders else ""
    if new_count == 0:
        yield f"No label is new. The run keeps the {labels.count:,} earlier one(s){origin_text}."
    else:
        new_text = f", {new_count:,} of them new" if new_count not in (None, labels.count) else ""
        yield f"Trained on {labels.count:,} label(s){new_text}{origin_text}."
    if labels.user_selected and labels.user_selected == labels.count:
        yield (
            "They correct only similar images, because they are neither a random sample nor most of a list of "
            f"{MIN_REPRESENTATIVE_LABELS} or more images from `fdd label {shlex.quote(run)}`. Label such a list to "
            "improve the whole model. If you sampled at random, add a 'selection' column that says 'random'."
        )
    elif labels.user_selected:
        yield f"{labels.user_selected:,} are your own selection, and have less weight than queried or random ones."
    if labels.added_classes:
        yield "Added: " + ", ".join(f"{name} ({labels.per_class[name]:,} labels)" for name in labels.added_classes)
    if labels.left_out:
        yield f"The metrics exclude the {labels.left_out:,} target image(s) used as labels, duplicates included."
    yield _format_selection_bias_note(run)


def _render_changes(change: Change, accuracy: float | None) -> Lines:
    yield f"Compared with {change.parent}, {change.changed:,} of {change.count:,} predictions changed."
    for transition in change.moves[:_MAX_TRANSITIONS]:
        yield f"  {transition.before} → {transition.after}: {transition.count:,}"
    if change.error_estimate_before is not None and change.error_estimate_after is not None:
        before, after = 1 - change.error_estimate_before, 1 - change.error_estimate_after
        yield f"Estimated accuracy went from {before:.0%} to {after:.0%}."
    if change.accuracy_before is not None and accuracy is not None:
        yield f"Accuracy on the target's labels went from {change.accuracy_before:.1%} to {accuracy:.1%}."


def _format_selection_bias_note(run: str) -> str:
    return f"An exact accuracy interval needs a random sample instead: fdd bound {shlex.quote(run)} --label-these 100"


@render_report.register
def _render_evaluation(report: EvalReport) -> Lines:
    overall = f"{format_percent(report.overall_accuracy)} of {report.overall_count:,} images"
    yield escape_text(f"Accuracy: {overall} (95% interval {_format_interval(report.overall_interval)})", "bold")
    if report.h_score is not None:
        yield f"On known classes: {format_percent(report.accuracy)} of {report.count:,} images"
        rejection_rate = format_percent(report.unknown_accuracy)
        yield f"Unknown-class images rejected: {rejection_rate}. H-score: {format_percent(report.h_score)}"
    if report.rejected:
        yield f"{report.rejected:,} image(s) of known classes were rejected as unknown, and count as errors."
    yield f"Balanced accuracy: {format_percent(report.balanced_accuracy)}\n"
    rows = [(c, f"{report.per_class_count[c]:,}", format_percent(rate)) for c, rate in report.per_class.items()]
    yield make_table(["class", "images", "accuracy"], rows)
    names, matrix = report.classes, report.confusion
    if matrix and len(names) <= _MAX_MATRIX_CLASSES:
        yield ""
        yield make_table(["true ↓, predicted →", *names], [(names[i], *row) for i, row in enumerate(matrix)])
    elif matrix:
        cells = [(names[i], names[j], n) for i, row in enumerate(matrix) for j, n in enumerate(row) if n and i != j]
        yield "\nThe most frequent confusions (--json has the whole matrix):"
        yield make_table(["true", "predicted", "images"], sorted(cells, key=lambda cell: -cell[2])[:10], text_columns=2)
    yield ""
    yield from _render_exclusions(report.unknown_classes, report.skipped)


@render_report.register
def _render_predict(report: PredictReport) -> Lines:
    yield from _render_exclusions({}, report.skipped)
    if report.out:
        yield f"Wrote {report.count:,} predictions to {report.out}"
    if report.sorted_into:
        yield f"Sorted the images by class into {report.sorted_into}"


@render_report.register
def _render_sweep(report: SweepReport) -> Lines:
    header, *rows = report.text_rows()
    yield ""
    yield make_table(header, rows)
    yield report.caption
    if failed := sum(run.error is not None for run in report.runs):
        yield f"{failed} run(s) failed; results.json has the causes. The same command tries them again."
    yield f"Wrote results.json, .csv, .md and .tex, and training.png and .pdf, to {report.out}"


@render_report.register
def _render_sweep_plan(report: SweepPlan) -> Lines:
    yield from report.commands


@render_report.register
def _render_data_check(report: data_reports.CheckReport) -> Lines:
    from fdd_cli.data.scan import describe_unreadable

    def render_groups(title: str, groups: list[list[str]]) -> Lines:
        if groups:
            yield f"{title}: {len(groups):,} group(s)" + (", of which --json lists all" if len(groups) > 5 else "")
            yield from ("  " + " = ".join(group[:4]) for group in groups[:5])

    names = list(dict.fromkeys(name for domain in report.domains for name in domain.per_class))
    if names:
        rows = [[name, *(f"{domain.per_class.get(name, 0):,}" for domain in report.domains)] for name in names]
        yield make_table(["class", *(Path(domain.domain).name for domain in report.domains)], rows)
    for domain in report.domains:
        imbalance = f", imbalance {domain.imbalance:.1f}:1" if domain.imbalance else ""
        counts = f"{domain.count:,} images, {len(domain.per_class)} classes, {domain.unlabelled:,} unlabelled"
        yield escape_text(f"\n{domain.domain}: {counts}{imbalance}", "bold")
        if domain.missing_classes:
            yield f"Missing classes: {', '.join(domain.missing_classes)}"
        if domain.unknown_classes:
            yield f"Not in the first domain: {', '.join(domain.unknown_classes)}"
        yield from render_groups("Duplicates", domain.duplicates)
    yield ""
    yield from render_groups("Duplicates across domains", report.duplicates_across)
    yield from render_groups("Duplicates with different labels", report.conflicting_labels)
    if report.deep:
        near_duplicates = report.deep.near_copies
        yield from render_groups("Near duplicates", near_duplicates) if near_duplicates else ["No near duplicates."]
        issues = sorted(report.deep.doubtful_labels, key=lambda issue: -issue.chance)
        suffix = ", of which --json lists all" if len(issues) > _MAX_LABEL_ISSUES else ""
        yield f"Likely label errors: {len(issues):,}{suffix}"
        for issue in issues[:_MAX_LABEL_ISSUES]:
            yield f"  {issue.path}: {issue.label}, but looks like {issue.suggestion}"
    yield f"{len(report.unreadable):,} unreadable image(s):" if report.unreadable else "Every image can be read."
    yield from describe_unreadable(report.unreadable)


@render_report.register
def _render_dataset_list(report: data_reports.DataSetList) -> Lines:
    rows = [
        (d.name, " ".join(d.domains), d.credit, f"{d.count:,}", f"{d.megabytes:,}", "yes" if d.present else "no")
        for d in report.data_sets
    ]
    yield make_table(["name", "domains", "credit", "images", "about MB", "downloaded"], rows, text_columns=3)
    yield f"Data root: {report.data_root}. Built in: demo/printed and demo/handwritten."


@render_report.register
def _render_cache(report: data_reports.CacheReport) -> Lines:
    if report.tables and not report.cleared:
        yield make_table(["table", "size"], [(name, decimal(size)) for name, size in report.tables.items()])
    yield f"{'Freed ' if report.cleared else ''}{decimal(report.bytes)} in {report.folder}"


@render_report.register
def _render_preset_list(report: data_reports.PresetList) -> Lines:
    yield make_table(["preset", ""], report.presets.items(), text_columns=2)
    yield ""
    yield make_table(["sweep", ""], report.sweeps.items(), text_columns=2)


@render_report.register
def _render_preset(report: data_reports.PresetText) -> Lines:
    yield report.toml.rstrip()


@render_report.register
def _render_schema(report: data_reports.Schema) -> Lines:
    yield to_json(report.root)


@render_report.register
def _render_review(report: data_reports.ReviewReport) -> Lines:
    yield f"Wrote {report.files[0]}, with {len(report.paths):,} image(s) to label."
    yield f"Open it in a browser, label them, and save {report.labels_file}. Then:\n  {report.command}"


@render_report.register
def _render_export(report: data_reports.ExportReport) -> Lines:
    yield from _render_written_files(report)
    counts = report.per_image_features
    if counts.source or counts.target or counts.labelled:
        yield (
            f"The model files hold per-image feature vectors of {counts.source:,} source, {counts.target:,} target and "
            f"{counts.labelled:,} labelled image(s), with their classes. Features can reveal what an image shows, so "
            "share the files as you would share those images. A run with --no-calibrate and no --labels holds none."
        )


@render_report.register
def _render_written_files(report: data_reports.WrittenFiles) -> Lines:
    yield from (f"Wrote {file}" for file in report.files)


def _format_number(value: float | None) -> str:
    return "∞" if value is None else f"{value:.3f}"


@render_report.register
def _render_divergence(report: DivergenceReport) -> Lines:
    if len(report.domains) > 2:
        names = [f"{i}. {Path(domain).name}" for i, domain in enumerate(report.domains, 1)]
        for title, matrix in ((f"{report.div}(row‖column)", report.matrix), ("distance", report.distance_matrix)):
            cells = [[name, *map(_format_number, row)] for name, row in zip(names, matrix, strict=True)]
            yield make_table([title, *names], cells)
            yield ""
        yield "The most distant pair:"
    low, high = map(_format_number, report.interval)
    yield f"A: {report.a} ({report.counts[0]:,} images)\nB: {report.b} ({report.counts[1]:,} images)"
    yield escape_text(f"{report.div}(A‖B) is at least {report.estimate:.3f} (95% interval {low} to {high})", "bold")
    yield f"Distance {report.distance:.4f}, p-value for no shift {report.p_value:.3f}. Features: {report.features}."
    yield report.reading
    for name, paths in zip("AB", report.typical, strict=True):
        yield "\n  ".join([f"Most typical of {name}:", *paths])
    if report.discrepancies:
        rows = [
            (name, "n/a", "")
            if d.interval[0] is None and d.value is None
            else (name, _format_number(d.value), " to ".join(map(_format_number, d.interval)))
            for name, d in report.discrepancies.items()
        ]
        yield f"\nUnder the 0-1 loss, B from A (localized at r = {report.radius:.3f}):"
        yield make_table(["discrepancy", "value", "95% limits"], rows)
    if report.drift:
        yield escape_text("An estimate is above --fail-above, or is saturated and may be far too low.", "bold red")


def _make_bound_row(name: str, bound: Bound) -> list[str]:
    return [
        name.removeprefix("flexible/"),
        "1, vacuous" if bound.vacuous else _format_number(bound.value),
        *map(_format_number, (bound.source_error, bound.divergence_term, bound.sampling_term)),
        " ".join(f"{bound.details[key]:.2f}" for key in ("r", "C1") if key in bound.details),
    ]


def _render_bound_tables(report: BoundReport) -> Lines:
    for critics in ("source-fitted", "flexible"):
        rows = [_make_bound_row(name, bound) for name, bound in report.bounds.items() if bound.critics == critics]
        yield make_table([f"{critics} critics", "bound", "source", "term", "sampling", "r, C1"], rows)
        yield ""
    yield f"{report.div}, with {report.held_out:,} source validation images.\n"


def _render_evaluated_data(report: BoundReport) -> Lines:
    if report.data is None:
        yield f"Computed on {report.target_count:,} images of the run's target. Check new images with --data."
        return
    overlap_text = f", of which the run adapted to {report.adapted_to:,}" if report.adapted_to else ""
    yield f"Computed on {report.target_count:,} images of {report.data}{overlap_text}."
    if drift := report.drift:
        finding = "They have drifted" if drift.has_drifted else "They show no drift"
        yield f"{finding} from the run's target (distance {drift.distance:.3f}, p-value {drift.p_value:.3f})."
    else:
        yield "There are too few images to test for drift."


@render_report.register
def _render_bound(report: BoundReport) -> Lines:
    estimate, sample = report.verdict, report.labelled_sample
    if estimate and report.shows_table:
        yield from _render_bound_tables(report)
    if sample:
        level, interval_text = f"{100 * (1 - report.delta):g}%", _format_accuracy_interval(sample.narrowed_interval)
        accuracy, exact_text = 1 - sample.estimate, _format_interval(sample.interval)
        yield escape_text(f"Accuracy on your labels: {accuracy:.0%} ({level} interval {interval_text}).", "bold")
        yield f"There are {sample.errors} errors in {sample.count}. The exact interval of the error is {exact_text}."
        if sample.trained_on:
            yield f"This excludes {sample.trained_on:,} image(s) of the sample that were used for training."
        if sample.unmeasured:
            yield (
                f"The intervals allow for {sample.unmeasured:,} more image(s) that were added, removed, or selected "
                "for training after the sample was drawn."
            )
    elif estimate:
        yield _render_error_estimate(estimate)
        suffix = " (vacuous)" if estimate.error_bound >= 1 else ""
        yield f"The error is at most {format_percent(estimate.error_bound)}{suffix}."
    if estimate:
        yield from _render_evaluated_data(report)
    if not sample:
        yield from ("\nAssumptions:", *(f"- {assumption}" for assumption in report.assumptions), "")
    if oracle := report.oracle:
        error, lambda_star = format_percent(oracle.target_error), format_percent(oracle.lambda_star)
        yield f"Oracle (uses the dataset's labels): true error {error}, λ* about {lambda_star}."
    if report.label_these:
        argv = ["fdd", "bound", report.run, *(["--data", report.data] if report.data else []), "--labels"]
        yield f"Fill in the label column of {report.label_these}, then run: {shlex.join([*argv, report.label_these])}"
    elif not (sample or report.oracle):
        yield _format_labelling_hint(report.run, report.data)
    yield from (escape_text(failure, "bold red") for failure in report.failures)
