"""The log of a run's training: metrics.jsonl, and optionally TensorBoard."""

from typing import Any

from fdd_cli.runs.directory import RunDirectory
from fdd_cli.runtime import distributed
from fdd_cli.utils.errors import make_missing_extra_error
from fdd_cli.utils.files import to_json, write_text

Record = dict[str, Any]


def import_tensorboard_writer() -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise make_missing_extra_error("--tensorboard", "tensorboard") from None
    return SummaryWriter


def write_metrics(run: RunDirectory, records: list[Record]) -> None:
    write_text(run.metrics_file, "".join(to_json(record, indent=None) + "\n" for record in records))


class MetricsLogger:
    def __init__(self, run: RunDirectory, records: list[Record], tensorboard: bool) -> None:
        """Start from `records`, which drops any lines that a killed run wrote after its last checkpoint."""
        self.records, self.file, self.is_rank_zero = list(records), run.metrics_file, distributed.get_rank() == 0
        self.writer = (
            import_tensorboard_writer()(run.tensorboard_directory) if tensorboard and self.is_rank_zero else None
        )
        if self.is_rank_zero:
            write_metrics(run, records)

    def log(self, record: Record) -> None:
        self.records.append(record)
        if self.is_rank_zero:
            with self.file.open("a") as file:
                file.write(to_json(record, indent=None) + "\n")
        for name, value in record.items():
            if self.writer and isinstance(value, float):
                self.writer.add_scalar(f"{record['stage']}/{name}", value, record["step"])

    def close(self) -> None:
        if self.writer:
            self.writer.close()
