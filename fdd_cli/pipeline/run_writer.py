"""Locking a run's directory, verifying that a resumed run's inputs are unchanged, and starting and finishing it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from fdd_cli.config.run_spec import RESUME_MUTABLE_SETTINGS, RunSpec
from fdd_cli.pipeline.data_loader import DataLoader, describe_changes
from fdd_cli.runs.data_files import read_annotation_set, read_manifest, write_annotation_set
from fdd_cli.runs.directory import RunDirectory, StoredSpec
from fdd_cli.runs.model_files import get_weight_hashes
from fdd_cli.runtime import distributed
from fdd_cli.runtime.device import DeviceContext
from fdd_cli.schemas.runs import TrainReport
from fdd_cli.utils.errors import InputError


@contextmanager
def lock_run(
    get_directory: Callable[[], RunDirectory], context: DeviceContext, resume: bool, overwrite: bool
) -> Iterator[RunDirectory]:
    """Join the process group, and yield the directory that rank 0 chooses with `get_directory` and locks."""
    if resume and overwrite:
        raise InputError("--resume keeps a run and --overwrite replaces it. Give one of them.")
    with distributed.join_process_group(context.device), ExitStack() as stack:

        def acquire() -> RunDirectory:
            run = get_directory()
            stack.enter_context(run.lock(reuse=resume or overwrite))
            return run

        yield distributed.run_on_rank_zero(acquire)


class RunWriter:
    """Writes to the locked directory `run`. With `resume`, a run that it holds must have the settings of `spec`."""

    def __init__(self, run: RunDirectory, spec: RunSpec, resume: bool) -> None:
        self.run = run
        #: The spec of the run that is being resumed.
        self.previous = run.read_spec() if resume and run.is_started else None
        if self.previous:
            old, new = self.previous.spec.to_settings(), spec.to_settings()
            keys = (key for key in old if key not in RESUME_MUTABLE_SETTINGS and old[key] != new[key])
            self._reject_changes([f"{key}: was {old[key]}, is now {new[key]}" for key in keys])

    def _reject_changes(self, changes: list[str]) -> None:
        if lines := "\n  ".join(changes):
            raise InputError(
                f"{self.run.path} cannot resume, because this differs:\n  {lines}\nUndo that, or use a new --out."
            )

    def require_same_inputs(self, loader: DataLoader) -> None:
        """Raise InputError if the run is resumed with other images, labels, class descriptions or parent."""
        if self.previous and self.run.data_file.is_file():
            if self.previous.parent_digest != loader.metadata.get("parent_digest"):
                self._reject_changes(["the parent run"])
            manifest = read_manifest(self.run)
            changes = loader.list_source_changes(manifest, self.previous.classes)
            changes += describe_changes(
                "target", [(row.tobytes(), None) for row in manifest["target"]], loader.target_samples
            )
            old, new = (
                {(e.key, e.label) for e in a.labelled} for a in (read_annotation_set(self.run), loader.annotations)
            )
            self._reject_changes(changes if old == new else [*changes, "the labels of --labels"])
        if self.previous and self.previous.class_texts != loader.metadata["class_texts"]:
            self._reject_changes(["the descriptions of the classes"])

    def start_run(self, loader: DataLoader) -> None:
        """Clear the directory unless the run is resumed, and record the run's inputs."""
        # A checkpoint holds no frozen backbone, so its weights are an input that must not change.
        weight_hashes, annotations = (
            get_weight_hashes(loader.backbone) if loader.uses_features else [],
            loader.annotations,
        )
        if self.previous is None:
            self.run.clear()
        elif self.previous.frozen_weights != weight_hashes:
            self._reject_changes([f"the weights of {loader.spec.model.backbone}"])
        stored = StoredSpec(
            spec=loader.spec,
            classes=annotations.classes.names,
            added_classes=len(annotations.added_classes),
            has_hand_labels=bool(annotations.entries),
            class_numbers=annotations.classes.numbering,
            frozen_weights=weight_hashes,
            has_older_presets=bool(self.previous and self.previous.has_older_presets),
            **loader.metadata,
        )
        self.run.write_json(self.run.spec_file, stored)
        write_annotation_set(self.run, annotations)
        loader.write_inputs(self.run)

    def finish_run(self, report: TrainReport) -> TrainReport:
        """Write `report`, which marks the run as finished, and return it."""
        self.run.write_json(self.run.report_file, report)
        self.run.checkpoint_file.unlink(missing_ok=True)
        return report
