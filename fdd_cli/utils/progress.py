"""Status messages and progress of slow operations. They are discarded unless a listener is installed."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Advance = Callable[[int], None]


class Listener:
    """Discards all events. A user interface overrides both methods."""

    def log_info(self, message: str) -> None:
        pass

    @contextmanager
    def track_progress(self, description: str, total: int, completed: int) -> Iterator[Advance]:
        yield lambda count: None


_NULL_LISTENER = Listener()
_listener = ContextVar("listener", default=_NULL_LISTENER)


@contextmanager
def use_listener(listener: Listener) -> Iterator[None]:
    """Send messages and progress to `listener` for the duration of the context."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def log_info(message: str) -> None:
    _listener.get().log_info(message)


@contextmanager
def track_progress(description: str, total: int, completed: int = 0) -> Iterator[Advance]:
    """Report an operation of `total` steps, and yield a function that advances it by a given number of steps.

    Nothing is reported if `completed` already equals `total`.
    """
    listener = _listener.get() if total > completed else _NULL_LISTENER
    with listener.track_progress(description, total, completed) as advance:
        yield advance
