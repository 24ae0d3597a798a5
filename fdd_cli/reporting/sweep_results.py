"""The report of `fdd sweep`, and its table as text, CSV, Markdown and LaTeX."""

import math
import re
import statistics
from collections.abc import Sequence
from itertools import starmap
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field

from fdd_cli.config.sweeps import CONTROL
from fdd_cli.runs.directory import RunDirectory
from fdd_cli.utils.files import to_csv, to_json

RESULTS_FILE = "results.json"
TABLE_FILES = (RESULTS_FILE, "results.csv", "results.md", "results.tex")
MEAN = "mean"
_CSV_HEADER = (
    *("method", "task", "accuracy", "standard_error", "seeds", "oracle_accuracy", "published", "failed"),
    *("balanced_accuracy", "balanced_standard_error"),
)
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "±": r"$\pm$"}
_LATEX |= {"→": r"$\to$", "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}
_LATEX |= {"χ": r"$\chi$", "²": r"$^2$"} | {character: "\\" + character for character in "&%$#_{}"}


class SweepRun(BaseModel):
    task: str
    method: str
    seed: int
    run: str
    accuracy: float | None = None
    balanced_accuracy: float | None = None
    oracle_accuracy: float | None = None
    error: str | None = None


class Average(BaseModel):
    mean: float
    standard_error: float | None = Field(description="Over seeds. Null with one seed.")
    seeds: int

    @classmethod
    def from_values(cls, values: Sequence[float]) -> "Average | None":
        if not values:
            return None
        error = statistics.stdev(values) / math.sqrt(len(values)) if len(values) > 1 else None
        return cls(mean=statistics.fmean(values), standard_error=error, seeds=len(values))

    def __str__(self) -> str:
        return f"{100 * self.mean:.1f}" + ("" if self.standard_error is None else f" ± {100 * self.standard_error:.1f}")


class Entry(BaseModel):
    accuracy: Average | None
    balanced_accuracy: Average | None = Field(default=None, description="The mean of the classes' recalls.")
    oracle_accuracy: Average | None = Field(description="The best evaluated step, selected by target labels.")
    published: float | None
    failed: int

    def __str__(self) -> str:
        failed = f"{self.failed} failed" if self.failed else ""
        measured = ", ".join(filter(None, [str(self.accuracy or ""), failed])) or "n/a"
        return measured + ("" if self.published is None else f" ({100 * self.published:.1f})")


class SweepPlan(BaseModel):
    commands: list[str]


class SweepReport(BaseModel):
    out: str
    description: str
    table: dict[str, dict[str, Entry]] = Field(description="By method, and then by task or 'mean'.")
    runs: list[SweepRun]

    @property
    def exit_status(self) -> int:
        return int(any(run.error for run in self.runs))

    @property
    def caption(self) -> str:
        has_control = any(method.startswith(CONTROL) for method in self.table)
        control_note = f" A method's own gain is its difference from '{CONTROL}', the same pipeline with weight 0."
        return (
            "Target accuracy in per cent: mean ± standard error over seeds, with published results in brackets. "
            "The balanced column weights all classes equally. "
            "The oracle column, like published results, selects each run's best step by target labels."
        ) + (control_note if has_control else "")

    def histories(self, directory: Path, task: str) -> dict[str, list[dict[str, Any]]]:
        """Return each method's metrics on `task`, for the first seed. `directory` is the sweep's current path."""
        first = [run for run in self.runs if (run.task, run.seed) == (task, self.runs[0].seed)]
        found = {run.method: RunDirectory(directory / Path(run.run).relative_to(self.out)) for run in first}
        return {method: run.read_metrics() for method, run in found.items() if run.metrics_file.is_file()}

    def text_rows(self) -> list[list[str]]:
        """Return the header, then one row for each method."""
        header = ["method", *next(iter(self.table.values())), "balanced mean", "oracle mean"]
        rows = [header]
        for method, row in self.table.items():
            means = row[MEAN].balanced_accuracy, row[MEAN].oracle_accuracy
            rows.append([method, *map(str, row.values()), *(str(mean or "n/a") for mean in means)])
        return rows

    def files(self) -> dict[str, str]:
        """Return the text of each of `TABLE_FILES`."""
        entries = ((method, task, entry) for method, row in self.table.items() for task, entry in row.items())
        as_csv, rows = to_csv(_CSV_HEADER, starmap(_format_csv_row, entries)), self.text_rows()
        markdown = ["| " + " | ".join(re.sub(r"([\\|*_`<>\[\]&])", r"\\\1", c) for c in row) + " |" for row in rows]
        markdown.insert(1, "|---" + "|--:" * (len(rows[0]) - 1) + "|")
        as_markdown = "\n".join([*markdown, "", self.caption, ""])
        head, *body = (" & ".join(cell.translate(str.maketrans(_LATEX)) for cell in row) + r" \\" for row in rows)
        opening = rf"\begin{{tabular}}{{l{'r' * (len(rows[0]) - 1)}}}"
        as_latex = "\n".join([opening, head, r"\hline", *body, r"\end{tabular}", ""])
        return dict(zip(TABLE_FILES, (to_json(self.model_dump()) + "\n", as_csv, as_markdown, as_latex), strict=True))


def _format_csv_row(method: str, task: str, entry: Entry) -> list[object]:
    accuracy = entry.accuracy.model_dump().values() if entry.accuracy else (None, None, 0)
    oracle, balanced = entry.oracle_accuracy, entry.balanced_accuracy
    balanced_cells = (balanced.mean, balanced.standard_error) if balanced else (None, None)
    return [method, task, *accuracy, oracle and oracle.mean, entry.published, entry.failed, *balanced_cells]


def tabulate(runs: Sequence[SweepRun], published: dict[str, dict[str, float]]) -> dict[str, dict[str, Entry]]:
    tasks = list(dict.fromkeys(run.task for run in runs))

    def build_entry(method: str, column: str) -> Entry:
        selected = [run for run in runs if run.method == method and column in (run.task, MEAN)]

        def compute_average(field: str) -> Average | None:
            # A seed counts towards the mean only if all its tasks have a result: a failure must not raise it.
            by_seed: dict[int, list[float]] = {}
            for run in selected:
                by_seed.setdefault(run.seed, []).append(getattr(run, field))
            return Average.from_values([statistics.fmean(values) for values in by_seed.values() if None not in values])

        percent = published.get(method, {}).get(column)
        return Entry(
            accuracy=compute_average("accuracy"),
            balanced_accuracy=compute_average("balanced_accuracy"),
            oracle_accuracy=compute_average("oracle_accuracy"),
            published=None if percent is None else percent / 100,
            failed=sum(run.error is not None for run in selected),
        )

    return {name: {c: build_entry(name, c) for c in [*tasks, MEAN]} for name in dict.fromkeys(r.method for r in runs)}
