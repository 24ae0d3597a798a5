"""`fdd sweep`."""

import shlex
from pathlib import Path
from typing import Any

from fdd_cli.config.presets import format_flags, resolve_settings
from fdd_cli.config.run_spec import validate_settings
from fdd_cli.config.sweeps import Cell, Sweep, read_sweep
from fdd_cli.reporting.sweep_results import MEAN, TABLE_FILES, SweepPlan, SweepReport, SweepRun, tabulate
from fdd_cli.utils.errors import FddError, InputError, translate_resource_errors
from fdd_cli.utils.outputs import OutputFile
from fdd_cli.utils.progress import log_info, track_progress


def _read_grid(file: str | Path, out: str | Path | None, settings: dict[str, Any]) -> tuple[Sweep, Path, list[Cell]]:
    grid, directory = read_sweep(str(file)), Path(out or Path("sweeps", Path(file).stem)).expanduser()
    validate_settings(grid.settings | settings, partial=True)
    if MEAN in grid.tasks:
        raise InputError(f"'{MEAN}' is the table's last column. Give that task another name.")
    return grid, directory, grid.list_cells(directory, settings)


def plan_sweep(file: str | Path, out: str | Path | None = None, **settings: Any) -> SweepPlan:
    """Return the commands of a sweep. Once they have run, `sweep` only collects the table."""
    commands = []
    for cell in _read_grid(file, out, settings)[2]:
        # The spec's values have their real types, where `--set` gave text.
        spec = resolve_settings(cell.settings, "frozen")
        typed = {key: spec.to_settings()[key] for key in cell.settings}
        arguments = ["adapt", cell.parent, "--label-budget", str(cell.label_budget)] if cell.parent else ["train"]
        commands.append(shlex.join(["fdd", *arguments, *format_flags(typed), "--resume"]))
    return SweepPlan(commands=commands)


def _run_cell(cell: Cell, worker_settings: dict[str, Any]) -> dict[str, Any]:
    from fdd_cli.commands.adapt import adapt_run
    from fdd_cli.commands.train import train

    settings = worker_settings | cell.settings | {"device": worker_settings["device"]}
    try:
        if cell.parent:
            report = adapt_run(cell.parent, label_budget=cell.label_budget, resume=True, **settings)
        else:
            report = train(resume=True, **settings)
    except FddError as error:
        return {"error": str(error)}
    return {
        "accuracy": report.target.accuracy,
        "balanced_accuracy": report.target.balanced_accuracy,
        "oracle_accuracy": report.oracle and report.oracle.best_target_accuracy,
    }


def _run_cells(cells: list[Cell], worker_settings: dict[str, Any]) -> list[dict[str, Any]]:
    return [_run_cell(cell, worker_settings) for cell in cells]


@translate_resource_errors()
def sweep(
    file: str | Path,
    out: str | Path | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    **settings: Any,
) -> SweepReport:
    """Run a sweep file, or a shipped sweep by name. Finished runs are skipped, and unfinished ones resumed."""
    from fdd_cli.reporting import plots
    from fdd_cli.runtime.workers import plan_workers, run_in_workers

    grid, directory, cells = _read_grid(file, out, settings)
    worker_configs = plan_workers(
        validate_settings(grid.settings | settings, partial=True).runtime.device,
        workers,
        sum(not cell.parent for cell in cells),
    )
    tables = {name: OutputFile.from_path(directory / name, overwrite) for name in TABLE_FILES}
    figures = {kind: OutputFile.from_path(directory / f"training.{kind}", overwrite) for kind in plots.FILE_FORMATS}
    directory.mkdir(parents=True, exist_ok=True)
    log_info(f"{len(cells)} runs on {len(worker_configs)} worker(s), in {directory}")
    runs = [SweepRun(task=c.task, method=c.method, seed=c.seed, run=c.settings["out"]) for c in cells]
    with track_progress("Sweep", len(cells)) as advance:
        # Runs with a label budget start from the one before them, so one worker takes them all.
        size = 1 + len(grid.budgets)
        groups = [cells[start : start + size] for start in range(0, len(cells), size)]
        for group_index, outcome in run_in_workers(_run_cells, groups, worker_configs):
            error = outcome.exception()
            results = [{"error": f"{type(error).__name__}: {error}"}] * size if error else outcome.result()
            for index, result in enumerate(results, group_index * size):
                run = runs[index] = runs[index].model_copy(update=result)
                status = "done" if run.accuracy is None else f"{run.accuracy:.1%}"
                log_info(
                    f"{run.task}, {run.method}, seed {run.seed}: {f'failed. {run.error}' if run.error else status}"
                )
                advance(1)
    report = SweepReport(
        out=str(directory), description=grid.description, table=tabulate(runs, grid.published), runs=runs
    )
    for name, text in report.files().items():
        tables[name].write(text)
    curves = plots.plot_training_curves(report.histories(directory, runs[0].task), runs[0].task)
    for kind, output in figures.items():
        output.write(plots.encode_figure(curves, kind))
    return report
