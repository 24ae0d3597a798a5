"""`fdd report`: one HTML page that holds everything it shows."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from fdd_cli.data.annotations.file_format import open_output
from fdd_cli.data.classes import Labels
from fdd_cli.evaluation.metrics import compute_metrics
from fdd_cli.features.feature_set import FeatureSet
from fdd_cli.pipeline.random_sample import evaluate_sample
from fdd_cli.pipeline.run_features import RunFeatures
from fdd_cli.pipeline.stored_run import PathLike, StoredRun
from fdd_cli.reporting import plots
from fdd_cli.reporting.report_page import (
    MAX_EMBEDDED_IMAGES,
    MAX_PLOTTED_CLASSES,
    DomainEmbedding,
    ReportBuilder,
    RunSummary,
)
from fdd_cli.reporting.run_images import classify_images, format_task_name
from fdd_cli.reporting.sweep_results import RESULTS_FILE, SweepReport
from fdd_cli.runs.directory import RunDirectory
from fdd_cli.schemas.data import WrittenFiles
from fdd_cli.uncertainty.error_estimation import ErrorEstimator
from fdd_cli.utils.errors import InputError, translate_resource_errors
from fdd_cli.utils.files import read_text
from fdd_cli.utils.outputs import OutputFile

_DELTA = 0.05


@translate_resource_errors()
def report(
    *runs: PathLike,
    out: PathLike | None = None,
    figures: PathLike | None = None,
    labels: PathLike | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> WrittenFiles:
    """Write a page about one run, or one that compares several runs or a sweep.

    `labels` is the run's random sample, filled in.
    """
    if not runs:
        raise InputError("Give at least one run directory.")
    first = RunDirectory(runs[0])
    is_sweep = len(runs) == 1 and (first.path / RESULTS_FILE).is_file()
    stored = [] if is_sweep else [RunFeatures(StoredRun(run, settings)) for run in runs]
    if labels and len(stored) != 1:
        raise InputError("--labels is one run's random sample. Give just that run, or leave --labels out.")
    output, page = open_output(out or first.page_file, overwrite), ReportBuilder()
    if is_sweep:
        html = page.render_sweep(first.path, _read_sweep(first.path / RESULTS_FILE))
    else:
        html = (
            _render_run(page, stored[0], labels, bool(figures))
            if len(stored) == 1
            else _render_comparison(page, stored)
        )
    drawn = {
        OutputFile.from_path(Path(figures, f"{name}.{kind}"), overwrite): plots.encode_figure(figure, kind)
        for name, figure in page.figures.items()
        for kind in plots.FILE_FORMATS
        if figures
    }
    written = [output.write(html.encode("utf-8", "replace")), *(file.write(content) for file, content in drawn.items())]
    return WrittenFiles(files=list(map(str, written)))


def _read_sweep(file: Path) -> SweepReport:
    try:
        return SweepReport.model_validate_json(read_text(file))
    except ValidationError as error:
        raise InputError(f"{file} is damaged. Run the sweep again to rewrite it.") from error


def _summarize_run(page: ReportBuilder, features: RunFeatures) -> RunSummary:
    run, trained = features.run, features.run.directory.read_report()
    verdict = trained.verdict
    if verdict is None:
        with page.omit_on_error("the estimate"):
            features.require_same_target()
            verdict = ErrorEstimator(
                run.models, features.sample, features.target_features, run.device_context
            ).estimate_error(_DELTA)
    return RunSummary(
        format_task_name(run), trained, verdict, run.directory.read_metrics(), run.spec.loss.has_adversarial_loss
    )


def _render_run(page: ReportBuilder, features: RunFeatures, labels: PathLike | None, for_figures: bool) -> str:
    run, summary = features.run, _summarize_run(page, features)
    _ = run.model  # A damaged model is an error, while missing images only leave gaps.
    page.add_context(sample=labels and evaluate_sample(run, features.target, Path(labels).expanduser(), _DELTA))
    with page.omit_on_error("the pictures and each class's scores"):
        features.require_same_target()
        images = classify_images(features, features.target_sample, features.target_features, features.target)
        page.add_error_galleries(images)
        page.add_context(
            scores=compute_metrics(images.predictions.labels, Labels(images.true_indices, {}), run.classes.names)
        )
    with page.omit_on_error("the class mix and the embedding"):
        if not run.directory.features_file.is_file():
            features.require_same_target()
        page.add_context(source_mix=dict(zip(run.classes.names, features.sample.source_prior.tolist(), strict=True)))
        if for_figures or len(run.classes.names) <= MAX_PLOTTED_CLASSES:
            _add_embedding(page, features)
    return page.render_run(summary)


def _add_embedding(page: ReportBuilder, features: RunFeatures) -> None:
    def embed(images: FeatureSet, aligned: bool) -> DomainEmbedding:
        images = images.subset(slice(MAX_EMBEDDED_IMAGES))
        labels = features.predict_classes(images) if aligned else images.required_labels
        return DomainEmbedding(
            labels, features.get_reference_features(images), features.compute_embeddings(images, aligned)
        )

    source, target = embed(features.sample.source, aligned=False), embed(features.sample.target, aligned=True)
    page.add_embedding(source, target, features.run.classes.names, features.reference_name)


def _render_comparison(page: ReportBuilder, runs: Sequence[RunFeatures]) -> str:
    summaries = [_summarize_run(page, features) for features in runs]
    if len(runs) == 2:
        first, second = runs
        with page.omit_on_error("the images on which they differ"):
            second.require_same_target()
            # Each run reads the images in its own way, and is not evaluated on one whose label it has learnt.
            opened = (
                first.run.exclude_annotated(first.run.open_dataset(reference))
                for reference in second.run.spec.data.target
            )
            by_path = {sample.path: sample for domain in opened for sample in domain.eval_samples}
            rows = [row for row, sample in enumerate(second.target_sample) if sample.path in by_path]
            if not rows:
                raise InputError("Each has trained one of the runs with its label.")
            samples = [second.target_sample[row] for row in rows]
            as_first = [by_path[sample.path] for sample in samples]
            page.add_differences(
                classify_images(first, as_first, first.encode(as_first, "the target")),
                classify_images(second, samples, second.target_features.subset(rows), second.target),
            )
    return page.render_comparison(summaries)
