"""User-facing errors. Each message states a cause and a remedy, and is shown without a traceback."""

import difflib
import errno
import signal
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class FddError(Exception):
    """A failure that the user can resolve."""

    exit_status = 1


class InputError(FddError):
    """An invalid option, path or file."""

    exit_status = 2


class Interrupted(FddError):
    """A command was stopped by a signal."""

    def __init__(self, message: str, signal_number: int = signal.SIGINT) -> None:
        super().__init__(message)
        self.exit_status = 128 + signal_number


def make_unknown_name_error(kind: str, name: str, valid_names: Iterable[str]) -> InputError:
    """Return the error for an unknown `name` of type `kind`, suggesting the closest matches in `valid_names`."""
    names = sorted(valid_names)
    matches = difflib.get_close_matches(name.lower(), names, n=3, cutoff=0.5 if len(names) <= 20 else 0.3)
    hint = f" Did you mean {' or '.join(matches)}?" if matches else ""
    choices = f" Valid names: {', '.join(names)}." if len(names) <= 20 else ""
    return InputError(f"Unknown {kind} '{name}'.{hint}{choices}")


def make_missing_extra_error(purpose: str, extra: str) -> InputError:
    """Return the error for the optional dependency group `extra`, which `purpose` needs and is not installed."""
    return InputError(f"{purpose} needs the '{extra}' extra. In the source directory, run: pip install '.[{extra}]'")


@contextmanager
def translate_resource_errors() -> Iterator[None]:
    """Convert out-of-memory, disk-full and file access errors to FddError."""
    out_of_memory_message = (
        "Out of memory. Lower --batch-size or --image-size, or use a smaller --backbone. "
        "Caches and checkpoints written so far are intact."
    )
    try:
        yield
    except MemoryError as error:
        raise FddError(out_of_memory_message) from error
    except RuntimeError as error:
        # torch's CPU and MPS allocators raise a plain RuntimeError, which only its message identifies.
        if any(phrase in str(error).lower() for phrase in ("out of memory", "can't allocate memory")):
            raise FddError(out_of_memory_message) from error
        raise
    except OSError as error:
        location = f" ({error.filename})" if error.filename else ""
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise FddError(
                f"The disk is full{location}. Free some space, run `fdd cache clear`, or move the caches with "
                "FDD_CACHE_DIR. Finished files are intact, and --resume continues a run."
            ) from error
        if error.filename:
            raise InputError(f"{error.strerror}{location}. Check the path and its permissions.") from error
        raise
