"""Terminal output of messages, progress, results and errors. User text is never parsed as markup or control codes."""

import os
import re
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console, RenderableType
from rich.text import Text

from fdd_cli.utils.files import encode_utf8
from fdd_cli.utils.progress import Advance, Listener

_LOG_INTERVAL_SECONDS = 10


def escape_text(value: object, style: str = "") -> Text:
    """Return `value` as rich text, with control characters and undecodable file name bytes escaped."""
    unsafe_pattern = "[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]"
    return Text(re.sub(unsafe_pattern, lambda match: ascii(match[0])[1:-1], str(value)), style=style)


class Terminal(Listener):
    """Writes results and messages to stdout (stderr with `as_json`), and progress and errors to stderr."""

    def __init__(self, as_json: bool, quiet: bool) -> None:
        # Under torchrun, only rank 0 prints.
        self.is_rank_zero = os.environ.get("RANK", "0") == "0"
        self.quiet = quiet or not self.is_rank_zero
        self.stderr = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self.output = self.stderr if as_json else Console(markup=False, highlight=False, emoji=False)
        if not self.output.is_terminal:
            self.output.width = 200

    def print_item(self, item: RenderableType) -> None:
        # The terminal wraps long lines, so that paths and commands can be copied without line breaks.
        self.output.print(escape_text(item) if isinstance(item, str) else item, soft_wrap=isinstance(item, str | Text))

    def write_stdout(self, text: str) -> None:
        """Write `text` to stdout as the bytes that a file would contain, or escaped if stdout is a terminal."""
        if sys.stdout.isatty():
            print(escape_text(text).plain, end="")
        else:
            sys.stdout.buffer.write(encode_utf8(text))
        sys.stdout.flush()

    def print_error(self, message: str) -> None:
        self.stderr.print(Text("Error: ", style="bold red") + escape_text(message, "not bold default"), soft_wrap=True)

    def log_info(self, message: str) -> None:
        if not self.quiet:
            self.print_item(message)

    @contextmanager
    def track_progress(self, description: str, total: int, completed: int) -> Iterator[Advance]:
        if self.quiet:
            yield lambda count: None
        elif self.stderr.is_terminal:
            yield from self._show_progress_bar(description, total, completed)
        else:
            yield self._make_progress_logger(description, total, completed)

    def _show_progress_bar(self, description: str, total: int, completed: int) -> Iterator[Advance]:
        from rich import progress

        label = progress.TextColumn("{task.description}", markup=False)
        time_remaining = progress.TimeRemainingColumn(elapsed_when_finished=True)
        columns = (label, progress.BarColumn(), progress.MofNCompleteColumn(), time_remaining)
        with progress.Progress(*columns, console=self.stderr, refresh_per_second=4, redirect_stdout=False) as bars:
            task_id = bars.add_task(escape_text(description).plain, total=total, completed=completed)
            yield lambda count: bars.advance(task_id, count)

    def _make_progress_logger(self, description: str, total: int, completed: int) -> Advance:
        """Return a callback that logs progress as periodic lines, for a stderr that is not a terminal."""
        initial, start_time = completed, time.monotonic()
        last_log_time = start_time

        def advance(count: int) -> None:
            nonlocal completed, last_log_time
            completed, now = completed + count, time.monotonic()
            if completed >= total:
                status = f"done in {timedelta(seconds=round(now - start_time))}"
            elif now - last_log_time >= _LOG_INTERVAL_SECONDS:
                seconds_left = (now - start_time) * (total - completed) / (completed - initial)
                status = f"{timedelta(seconds=round(seconds_left))} left"
            else:
                return
            last_log_time = now
            self.stderr.print(escape_text(f"{description}: {completed:,}/{total:,}, {status}"), soft_wrap=True)

        return advance
