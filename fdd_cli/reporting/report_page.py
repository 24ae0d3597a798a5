"""Build the HTML pages of `fdd report`: for one run, several runs, or a sweep."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from torch import Tensor

from fdd_cli.reporting import plots
from fdd_cli.reporting.galleries import PredictedImages, group_disagreements
from fdd_cli.reporting.html import render_template
from fdd_cli.reporting.sweep_results import SweepReport
from fdd_cli.reporting.thumbnails import to_data_url
from fdd_cli.schemas.runs import ErrorEstimate, TrainReport
from fdd_cli.utils.errors import InputError

MAX_EMBEDDED_IMAGES = 400
#: With more classes, a confusion matrix is unreadable, and an embedding has too few samples per class.
MAX_PLOTTED_CLASSES = 100
_GALLERY_SIZE, _ROW_SIZE, _MAX_PAIRS = 16, 8, 12


class RunSummary(NamedTuple):
    """The results of a run that can be reported without reading images."""

    task: str
    report: TrainReport
    verdict: ErrorEstimate | None
    history: plots.History
    has_adversarial_loss: bool


class DomainEmbedding(NamedTuple):
    """A random sample of one domain: class indices (N,), and features (N, D) before and after adaptation."""

    classes: Tensor
    before: Tensor
    after: Tensor


class ReportBuilder:
    """Builds a page section by section, and omits the sections whose inputs are unavailable."""

    def __init__(self) -> None:
        self.figures: dict[str, Figure] = {}
        self._omitted_sections: dict[str, list[str]] = {}
        self._context: dict[str, Any] = {}

    def omit_section(self, section: str, reason: str) -> None:
        """Record that the page omits `section` because of `reason`."""
        self._omitted_sections.setdefault(reason, []).append(section)

    @contextmanager
    def omit_on_error(self, section: str) -> Iterator[None]:
        """Omit `section` if the body of the context raises InputError."""
        try:
            yield
        except InputError as error:
            self.omit_section(section, str(error))

    def add_context(self, **variables: Any) -> None:
        """Add variables to the template context."""
        self._context |= variables

    def add_embedding(
        self, source: DomainEmbedding, target: DomainEmbedding, names: Sequence[str], reference: str
    ) -> None:
        classes = np.concatenate([source.classes.numpy(), target.classes.numpy()])
        is_target, palette = np.arange(len(classes)) >= len(source.classes), plots.make_palette(len(names))
        colorings = {
            "domain": [plots.DOMAIN_COLORS["target" if flag else "source"] for flag in is_target],
            "class": [palette[index] for index in classes],
        }
        for stage in ("before", "after"):
            points = plots.embed_jointly(getattr(source, stage).numpy(), getattr(target, stage).numpy())
            for grouping, colors in colorings.items():
                title = f"{stage.title()}, by {grouping}"
                self.figures[f"tsne-{grouping}-{stage}"] = plots.plot_embedding(points, is_target, colors, title)
        self.add_context(reference=reference, palette=dict(zip(names, palette, strict=True)))

    def add_error_galleries(self, images: PredictedImages) -> None:
        least_confident = images.rank_by_confidence()[:_GALLERY_SIZE]
        novel = images.rank_by_novelty()
        self.add_context(
            unsure=images.make_thumbnails(least_confident),
            unfamiliar=images.make_thumbnails(novel[~np.isin(novel, least_confident)][:_ROW_SIZE]),
            mistakes=images.make_thumbnails(images.rank_errors()[:_GALLERY_SIZE]),
        )

    def add_differences(self, first: PredictedImages, second: PredictedImages) -> None:
        """Add the images on which two runs disagree. Both must hold the same samples, and `second` the labels."""
        pairs = group_disagreements(first, second)
        differing = [row for _, rows in pairs for row in rows]
        scored = [row for row in differing if second.true_labels[row] is not None]
        correct_counts = [sum(run.labels[row] == second.true_labels[row] for row in scored) for run in (first, second)]
        shown = [(*pair, len(rows), second.make_thumbnails(rows[:_ROW_SIZE])) for pair, rows in pairs[:_MAX_PAIRS]]
        counts = {"total": len(second.samples), "count": len(differing), "scored": len(scored), "right": correct_counts}
        omitted_count = sum(len(rows) for _, rows in pairs[_MAX_PAIRS:])
        self.add_context(differences=counts | {"pairs": shown, "others": omitted_count})

    def render_run(self, run: RunSummary) -> str:
        stages = dict.fromkeys(record["stage"] for record in run.history)
        self._add_curves({stage: [r for r in run.history if r["stage"] == stage] for stage in stages})
        is_long = len(run.report.class_mix) > MAX_PLOTTED_CLASSES
        return self._render("run.html", title=run.task, run=run.report, verdict=run.verdict, is_long=is_long)

    def render_comparison(self, runs: Sequence[RunSummary]) -> str:
        self._add_curves({f"{i}. {Path(run.report.run).name}": run.history for i, run in enumerate(runs, 1)})
        return self._render("comparison.html", title=f"{len(runs)} runs compared", runs=runs)

    def render_sweep(self, directory: Path, results: SweepReport) -> str:
        for number, task in enumerate(dict.fromkeys(run.task for run in results.runs), 1):
            self._add_curves(results.histories(directory, task), f"task{number}-", task)
        return self._render("sweep.html", title=f"Sweep {directory.absolute().name}", sweep=results)

    def _add_curves(self, histories: Mapping[str, plots.History], prefix: str = "", title: str = "") -> None:
        for key in plots.CURVES:
            if any(record.get(key) is not None for history in histories.values() for record in history):
                self.figures[f"{prefix}curve-{key}"] = plots.plot_training_curves(histories, title, [key])

    def _render(self, template: str, **variables: Any) -> str:
        urls = {name: to_data_url(plots.encode_figure(figure, "png"), "png") for name, figure in self.figures.items()}
        context = {"figures": urls, "gaps": self._omitted_sections, "colours": plots.DOMAIN_COLORS}
        return render_template(template, None, **context, **self._context, **variables)
