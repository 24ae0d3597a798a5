"""The run directory: creating it without overwriting anything, and reading it back."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

from filelock import Timeout
from pydantic import BaseModel, Field, ValidationError

from fdd_cli.config.base import Config
from fdd_cli.config.presets import join_short_names
from fdd_cli.config.run_spec import RunSpec, format_validation_error
from fdd_cli.runs.json_migration import upgrade_json
from fdd_cli.schemas.runs import TrainReport
from fdd_cli.utils.errors import InputError
from fdd_cli.utils.files import PARTIAL_SUFFIX, read_text, require_not_in_use, to_json, write_text
from fdd_cli.utils.locks import acquire_lock, format_stale_lock_hint
from fdd_cli.utils.outputs import OutputFile
from fdd_cli.version import __version__

FORMAT_VERSION = 3
EXPORT_FILES = {"about": "model.json", "onnx": "model.onnx", "torch": "model.pt2", "script": "predict.py"}


class StoredSpec(Config):
    """The content of spec.json: the settings, and the metadata that is needed to read the rest of the run."""

    spec: RunSpec
    format_version: int = FORMAT_VERSION
    fdd_version: str = __version__
    classes: list[str]
    class_numbers: dict[str, str]
    class_texts: list[str] = Field(default=[], description="The text of each class that a text tower read.")
    frozen_weights: list[str] = Field(default=[], description="A hash of the weights of each frozen network.")
    tones: dict[str, list[dict[str, Any]]] | None = Field(
        default=None, description="For each domain, the intensity ranges of its high-bit-depth and transparent images."
    )
    parent: str | None = Field(default=None, description="The run that this one was made from.")
    parent_digest: str | None = Field(default=None, description="A hash of that run's report.")
    earlier_targets: list[str] = Field(default=[], description="The ancestors' other targets, the newest first.")
    label_budget: int = Field(default=0, description="Labels that `adapt` took from the target's directories.")
    has_hand_labels: bool = False
    added_classes: int = Field(default=0, description="How many of the last classes come from --labels only.")
    has_older_presets: bool = Field(
        default=False, description="Its preset has changed, so it resumes by its own settings."
    )

    @property
    def source_classes(self) -> list[str]:
        return self.classes[: len(self.classes) - self.added_classes]


class RunDirectory:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.spec_file = self.path / "spec.json"
        self.model_file = self.path / "model.safetensors"
        self.candidates_file = self.path / "candidates.safetensors"
        self.features_file = self.path / "features.safetensors"
        self.annotations_file = self.path / "hand_labels.json"
        self.annotated_features_file = self.path / "hand_labelled.safetensors"
        self.checkpoint_file = self.path / "checkpoint.safetensors"
        self.data_file = self.path / "data.safetensors"
        self.validation_file = self.path / "held_out.csv"
        self.metrics_file = self.path / "metrics.jsonl"
        self.report_file = self.path / "report.json"
        self.format_1_baseline_file = self.path / "source_only.safetensors"
        self.page_file = self.path / "report.html"
        self.review_file = self.path / "review.html"
        self.sample_page_file = self.path / "label-these.html"
        self.export_directory = self.path / "export"
        self.tensorboard_directory = self.path / "tensorboard"
        self._lock_file = self.path / ".lock"
        self._is_new = not self.path.exists()

    @classmethod
    def create_default(cls, spec: RunSpec, resume: bool) -> "RunDirectory":
        """Return a new directory under runs/, or the newest one of this task when resuming."""
        name_parts = [
            join_short_names(spec.data.source),
            "to",
            join_short_names(spec.data.target),
            spec.loss.method_label,
            f"seed{spec.data.seed}",
        ]
        name = re.sub(r"\W+", "-", "-".join(name_parts))[-120:]
        newest = None
        for number in count(1):
            directory = cls(Path("runs", name if number == 1 else f"{name}-{number}"))
            if not directory.path.exists():
                if resume and newest:
                    return newest
                try:
                    # Created at once, so that runs started together get a directory each.
                    directory.path.mkdir(parents=True)
                    return directory
                except FileExistsError:
                    pass
            newest = directory
        raise AssertionError

    @property
    def is_started(self) -> bool:
        return self.spec_file.is_file()

    @property
    def is_finished(self) -> bool:
        return self.report_file.is_file()

    @contextmanager
    def lock(self, reuse: bool) -> Iterator[None]:
        """Lock the directory for one training process. A new one is removed again if nothing gets written to it."""
        if self.path.exists() and not self.path.is_dir():
            raise InputError(f"{self.path} is a file. Give --out a new directory.")
        self.path.mkdir(parents=True, exist_ok=True)
        self._require_free(reuse)
        try:
            lock = acquire_lock(self._lock_file, timeout=0)
        except Timeout as error:
            hint = format_stale_lock_hint(error)
            raise InputError(
                f"Another process is training in {self.path}. Wait, or choose another --out.{hint}"
            ) from None
        try:
            self._require_free(reuse)
            self._require_files_not_in_use()
            for leftover in self.path.glob(f".*{PARTIAL_SUFFIX}"):
                leftover.unlink()
            yield
        finally:
            lock.release()
            if list(self.path.iterdir()) in ([], [self._lock_file]):
                self._lock_file.unlink(missing_ok=True)
                if self._is_new:
                    self.path.rmdir()

    def _require_free(self, reuse: bool) -> None:
        if self.is_started and not reuse:
            raise InputError(
                f"{self.path} already holds a run. Choose another --out, continue it with --resume, "
                "or replace it with --overwrite."
            )
        if not self.is_started and any(not file.name.startswith(".") for file in self.path.iterdir()):
            raise InputError(f"{self.path} already exists and holds other files. Give --out a new or empty directory.")

    def _list_state_files(self) -> list[Path]:
        results = (self.report_file, self.checkpoint_file, self.model_file, self.candidates_file, self.features_file)
        inputs = (self.data_file, self.validation_file, self.annotations_file, self.annotated_features_file)
        return [*results, self.metrics_file, *inputs, self.format_1_baseline_file]

    def _list_output_files(self) -> list[Path]:
        pages = (self.page_file, self.review_file, self.sample_page_file)
        return [*pages, *(self.export_directory / name for name in EXPORT_FILES.values())]

    def _require_files_not_in_use(self) -> None:
        for file in (self.spec_file, *self._list_state_files(), *self._list_output_files()):
            require_not_in_use(file)

    def clear(self) -> None:
        """Remove a run's own files, the report first, so that a kill leaves an unfinished run and not a mixed one."""
        self._require_files_not_in_use()
        for file in self._list_state_files():
            file.unlink(missing_ok=True)
        for file in self._list_output_files():
            if file.is_file():
                OutputFile.from_path(file, overwrite=True).remove()
        for file in self.tensorboard_directory.glob("events.out.tfevents.*"):
            file.unlink()
        for directory in (self.export_directory, self.tensorboard_directory):
            with suppress(OSError):  # It is missing, or holds the user's own files.
                directory.rmdir()

    def read_spec(self) -> StoredSpec:
        if not self.is_started:
            raise InputError(
                f"{self.path} is not a run: it has no spec.json. Give the directory that `fdd train` made."
            )
        return self._read_json(self.spec_file, StoredSpec)

    def read_lineage(self) -> list[StoredSpec]:
        """Return this run's spec, followed by those of its ancestors that can still be read."""
        specs = [self.read_spec()]
        with suppress(InputError, OSError):
            while (parent := specs[-1].parent) and parent not in [spec.parent for spec in specs[:-1]]:
                specs.append(RunDirectory(parent).read_spec())
        return specs

    def read_report(self) -> TrainReport:
        self.require_file(self.report_file)
        return self._read_json(self.report_file, TrainReport).model_copy(update={"run": str(self.path)})

    def read_metrics(self) -> list[dict[str, Any]]:
        self.require_file(self.metrics_file)
        try:
            return [json.loads(line) for line in read_text(self.metrics_file).splitlines()]
        except ValueError as error:
            raise self.make_damaged_error(self.metrics_file, error) from error

    def write_json(self, file: Path, content: BaseModel) -> None:
        write_text(file, to_json(content.model_dump()) + "\n")

    def require_file(self, file: Path) -> None:
        if not file.is_file():
            self.read_spec()
            if self.is_finished:
                raise self.make_damaged_error(file, "it is missing")
            raise InputError(f"The run has no {file.name} yet. Finish it with `fdd train --resume --out {self.path}`.")

    def make_damaged_error(self, file: Path, cause: object) -> InputError:
        remedy = "Delete it to resume from step 0." if file == self.checkpoint_file else "Restore it, or train again."
        return InputError(f"{file} is damaged ({cause}). {remedy}")

    def _read_json[Model: BaseModel](self, file: Path, model: type[Model]) -> Model:
        try:
            content = json.loads(read_text(file))
            version = content["format_version"]
            if version > FORMAT_VERSION:
                raise InputError(
                    f"{self.path} has run format {version}, which is newer than this fdd reads ({FORMAT_VERSION}). "
                    "Upgrade fdd."
                )
            return model.model_validate(upgrade_json(file.name, content))
        except ValidationError as error:
            raise self.make_damaged_error(file, format_validation_error(error, model is StoredSpec)) from error
        except (ValueError, KeyError, TypeError) as error:
            raise self.make_damaged_error(file, f"{type(error).__name__}: {error}") from error
