"""Runs trainers one after another, and handles their metrics, checkpoints, signals and divergence."""

import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fdd_cli.config.components import OutputConfig
from fdd_cli.runs.directory import RunDirectory
from fdd_cli.runs.metrics_logger import MetricsLogger, Record
from fdd_cli.runs.tensor_files import read_tensors, write_tensors
from fdd_cli.runtime import distributed
from fdd_cli.training.trainer import Trainer
from fdd_cli.utils.dicts import add_prefix, strip_prefix
from fdd_cli.utils.errors import FddError, Interrupted
from fdd_cli.utils.progress import log_info, track_progress

#: Takes whether training is finished, and returns metrics for the log. Training never reads them.
Evaluate = Callable[[bool], Mapping[str, float | None]]


class TrainingDiverged(FddError):
    """Raised after the model has been restored to its last finite state."""


class Snapshot(NamedTuple):
    """The last state that was verified to be finite."""

    stage: str
    step: int
    tensors: dict[str, Tensor]
    records: list[Record]


class CheckpointManager:
    def __init__(self, config: OutputConfig, run: RunDirectory) -> None:
        self.config, self.run, self.snapshot = config, run, Snapshot("", 0, {}, [])
        self._finished: dict[str, Tensor] = {}
        if run.checkpoint_file.is_file():
            tensors, metadata = read_tensors(run, run.checkpoint_file)
            self.snapshot = Snapshot(metadata["stage"], metadata["step"], tensors, metadata["records"])
            log_info(f"Resuming the {self.snapshot.stage} model from step {self.snapshot.step:,}.")
        self.logger = MetricsLogger(run, self.snapshot.records, config.tensorboard)
        self.saved_at = time.monotonic()

    def train(self, stage: str, modules: nn.Module, build_trainer: Callable[[], Trainer], evaluate: Evaluate) -> None:
        """Train `modules` to the end of `stage`, starting from the checkpoint if it covers that stage."""
        if stored := strip_prefix(f"finished.{stage}.", self.snapshot.tensors):
            with self._translate_load_errors():
                modules.load_state_dict(stored)
        else:
            self._run_trainer(stage, build_trainer(), evaluate)
        self._finished |= add_prefix(f"finished.{stage}.", modules.state_dict())

    def _run_trainer(self, stage: str, trainer: Trainer, evaluate: Evaluate) -> None:
        if self.snapshot.stage == stage:
            self._restore_snapshot(trainer)
        self._take_snapshot(stage, trainer)
        period = trainer.step_count / self.config.evaluations
        with track_progress(f"Training {stage}", trainer.step_count, trainer.completed_steps) as advance:
            while (start := trainer.completed_steps) < trainer.step_count:
                statistics = trainer.run_segment(advance)
                self._require_finite(trainer, statistics)
                record: Record = {"stage": stage, "step": trainer.completed_steps, **statistics}
                is_finished = trainer.completed_steps == trainer.step_count
                if (trainer.completed_steps // period > start // period or is_finished) and distributed.get_rank() == 0:
                    record |= evaluate(is_finished)
                self.logger.log(record)
                self._take_snapshot(stage, trainer)
                if time.monotonic() - self.saved_at >= self.config.checkpoint_seconds:
                    self._save_snapshot()

    def _take_snapshot(self, stage: str, trainer: Trainer) -> None:
        tensors = {name: tensor.clone() for name, tensor in trainer.state_dict().items()}
        self.snapshot = Snapshot(stage, trainer.completed_steps, tensors | self._finished, list(self.logger.records))

    @contextmanager
    def _translate_load_errors(self) -> Iterator[None]:
        try:
            yield
        except (KeyError, RuntimeError) as error:
            raise self.run.make_damaged_error(self.run.checkpoint_file, f"it does not fit this run: {error}") from error

    def _restore_snapshot(self, trainer: Trainer) -> None:
        with self._translate_load_errors():
            trainer.load_state_dict(self.snapshot.tensors, self.snapshot.step)

    def _save_snapshot(self) -> None:
        stage, step, tensors, records = self.snapshot
        if tensors and distributed.get_rank() == 0:
            write_tensors(self.run.checkpoint_file, tensors, stage=stage, step=step, records=records)
        self.saved_at = time.monotonic()

    def _require_finite(self, trainer: Trainer, statistics: Mapping[str, float]) -> None:
        names = [name.replace("_", " ") for name, value in statistics.items() if not math.isfinite(value)]
        # A sum is finite only if all of its terms are, and is much cheaper to test.
        sums = [tensor.sum() for tensor in trainer.step.state_dict().values() if tensor.is_floating_point()]
        if not names and torch.stack(sums).isfinite().all():
            return
        failed_step, step = trainer.completed_steps, self.snapshot.step
        self._restore_snapshot(trainer)
        self._save_snapshot()
        raise TrainingDiverged(
            f"Training became non-finite between steps {step:,} and {failed_step:,}, in the "
            f"{', '.join(names) or 'weights'}. The last good state, from step {step:,}, is saved in "
            f"{self.run.path}. Train again with a lower --lr or --weight, or with --precision fp32."
        )

    @contextmanager
    def save_on_interrupt(self) -> Iterator[None]:
        """On SIGINT or SIGTERM, save the last snapshot and raise Interrupted."""
        signals = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()

        def interrupt(signal_number: int, frame: Any) -> None:
            for number in signals:
                signal.signal(number, signal.SIG_IGN)
            raise KeyboardInterrupt(signal_number)

        handlers = {number: signal.signal(number, interrupt) for number in signals}
        try:
            yield
        except KeyboardInterrupt as error:
            self._save_snapshot()
            remedy = f"Continue with `fdd train --resume --out {self.run.path}`."
            raise Interrupted(f"Stopped, and saved at step {self.snapshot.step:,}. {remedy}", *error.args) from None
        finally:
            self.logger.close()
            for number, handler in handlers.items():
                signal.signal(number, handler)
