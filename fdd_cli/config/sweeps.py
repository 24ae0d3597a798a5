"""A sweep file: a grid of tasks, methods and seeds."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, NonNegativeInt, ValidationError

from fdd_cli.config.presets import PRESETS, find_preset_file, resolve_settings
from fdd_cli.config.run_spec import (
    ADVERSARIAL_SETTINGS,
    FIELDS,
    INFERENCE_SETTINGS,
    RESUME_MUTABLE_SETTINGS,
    RunSpec,
    expand_alone,
    format_validation_error,
)
from fdd_cli.utils.errors import InputError, make_unknown_name_error
from fdd_cli.utils.files import read_toml

SWEEPS = PRESETS / "sweeps"
MAX_RUNS = 100_000
CONTROL = "no adversarial loss"
# The method is replaced too, because a user's own loss may ignore `weight`.
_CONTROL_SETTINGS = {"method": "fdd", "weight": 0.0}
Settings = dict[str, Any]


@dataclass(frozen=True)
class Cell:
    task: str
    method: str
    seed: int
    settings: Settings
    #: With a label budget, the run that `adapt` starts from, and the number of labels.
    parent: str | None = None
    label_budget: int = 0


class Sweep(BaseModel):
    """A run's settings are `settings`, then its task's, then its method's, then the command's."""

    description: str = ""
    seeds: list[int] = Field([0], min_length=1)
    label_budgets: list[NonNegativeInt] = Field(
        [], description="Numbers of labels to take from the target's directories."
    )
    controls: bool = Field(True, description="Where methods are compared, also run each pipeline with weight 0.")
    settings: Settings = {}
    tasks: dict[str, Settings] = Field(min_length=1)
    methods: dict[str, Settings] = Field({"f-DD": {}}, min_length=1)
    published: dict[str, dict[str, float]] = Field({}, description="Per cent, by method and then by task or 'mean'.")

    @property
    def budgets(self) -> list[int]:
        """The run without labels is always made."""
        return sorted(set(self.label_budgets) - {0})

    def list_cells(self, out: Path, overrides: Settings) -> list[Cell]:
        """Return every run, validated and ordered by seed, so that an unfinished sweep already fills the table."""
        seeds = [int(overrides["seed"])] if "seed" in overrides else list(dict.fromkeys(self.seeds))
        self._check_run_count(len(seeds), len(self.methods))
        rows = {
            method: {task: _merge_layers(self.settings, self.tasks[task], entry, overrides) for task in self.tasks}
            for method, entry in self.methods.items()
        }
        specs = {
            method: [_resolve_cell(task, method, settings, "seed" in overrides) for task, settings in row.items()]
            for method, row in rows.items()
        }
        for name, method in (_plan_controls(specs) if self.controls else {}).items():
            rows[name] = {task: settings | _CONTROL_SETTINGS for task, settings in rows[method].items()}
        self._check_run_count(len(seeds), len(rows))
        tasks, methods = _make_directory_names(self.tasks), _make_directory_names(rows)
        grid = {(task, method): rows[method][task] for task in tasks for method in methods}
        cells = [
            Cell(
                task,
                method,
                seed,
                settings | {"seed": seed, "out": str(out / tasks[task] / methods[method] / f"seed{seed}")},
            )
            for seed in seeds
            for (task, method), settings in grid.items()
        ]
        return [
            cell for entry in cells for cell in (entry, *(_make_budget_cell(entry, budget) for budget in self.budgets))
        ]

    def _check_run_count(self, seed_count: int, method_count: int) -> None:
        if seed_count * len(self.tasks) * method_count * (1 + len(self.budgets)) > MAX_RUNS:
            raise InputError(f"A sweep is limited to {MAX_RUNS:,} runs. Split it.")


def _merge_layers(*layers: Settings) -> Settings:
    """Merge `layers` in order. `alone` overrides what earlier layers added to the method."""
    merged: Settings = {}
    for layer in layers:
        merged |= {key: value for key, value in expand_alone(layer).items() if key in merged or key in layer}
    return merged


def _resolve_cell(task: str, method: str, settings: Settings, is_seed_overridden: bool) -> RunSpec:
    try:
        spec = resolve_settings(settings, "frozen")
        if not (spec.data.source and spec.data.target):
            raise InputError("Give the task a source and a target.")
        if "seed" in settings and not is_seed_overridden:
            raise InputError("Give seeds as a list at the top of the file: seeds = [0, 1, 2].")
    except InputError as error:
        raise InputError(f"Task '{task}', method '{method}': {error}") from error
    return spec


def _serialize_settings(specs: list[RunSpec], keys: Iterable[str]) -> str:
    return repr([[values[key] for key in sorted(keys)] for values in map(RunSpec.to_settings, specs)])


def _plan_controls(specs: dict[str, list[RunSpec]]) -> dict[str, str]:
    """Return the name of each missing control, and the method whose pipeline it runs without an adversarial loss.

    `specs` holds each method's spec for every task. A sweep whose methods all share one loss gets no controls.
    """
    losses = {_serialize_settings(row, ADVERSARIAL_SETTINGS) for row in specs.values()}
    if len(losses) < 2:
        return {}
    ignored = {*ADVERSARIAL_SETTINGS, *RESUME_MUTABLE_SETTINGS} - {"source", "target", "labels", "descriptions"}
    pipelines: dict[str, list[str]] = {}
    for method, row in specs.items():
        if any(spec.loss.adapts for spec in row):
            pipelines.setdefault(_serialize_settings(row, FIELDS.keys() - ignored), []).append(method)
    uncontrolled = [
        methods[0]
        for methods in pipelines.values()
        if all(any(spec.loss.has_adversarial_loss for spec in specs[method]) for method in methods)
    ]
    is_unambiguous = len(pipelines) == 1 and CONTROL not in specs
    return {CONTROL if is_unambiguous else f"{CONTROL} (as {method})": method for method in uncontrolled}


def _make_budget_cell(cell: Cell, budget: int) -> Cell:
    parent = cell.settings["out"]
    settings = {key: cell.settings[key] for key in INFERENCE_SETTINGS if key in cell.settings} | {
        "out": f"{parent}-labels{budget}"
    }
    return Cell(cell.task, f"{cell.method} + {budget} folder labels", cell.seed, settings, parent, budget)


def _make_directory_names(names: dict[str, Settings]) -> dict[str, str]:
    directories = {name: re.sub(r"[^\w+]+", "-", name).strip("-").lower()[:80] or "-" for name in names}
    if clashing := [name for name in names if list(directories.values()).count(directories[name]) > 1]:
        raise InputError(f"{' and '.join(clashing)} would share a directory. Make their letters or digits differ.")
    return directories


def read_sweep(name: str) -> Sweep:
    file = find_preset_file(name, "sweep", SWEEPS)
    content = read_toml(file)
    for key in content.keys() - Sweep.model_fields.keys():
        raise make_unknown_name_error("sweep key", key, Sweep.model_fields)
    try:
        return Sweep.model_validate(content)
    except ValidationError as error:
        raise InputError(
            f"{file} is not a sweep. {format_validation_error(error)} `fdd presets digits-methods` shows one."
        ) from error
