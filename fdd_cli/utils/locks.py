"""Inter-process file locks, which also work on file systems without flock."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from fdd_cli.utils.errors import InputError
from fdd_cli.utils.progress import log_info

#: How Lustre, NFS without a lock daemon, SMB and FUSE mounts reject flock.
_UNSUPPORTED_ERRNOS = {errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.EINVAL}
_MARKER_SUFFIX = ".marker"


def acquire_lock(file: Path, timeout: float) -> BaseFileLock:
    """Return a held lock on `file`, or raise filelock.Timeout after `timeout` seconds. -1 waits indefinitely.

    Without flock, the lock is the existence of a marker file beside `file`.
    """
    lock: BaseFileLock = FileLock(file, fallback_to_soft=False)
    try:
        lock.acquire(timeout=timeout)
    except OSError as error:
        if isinstance(error, Timeout) or error.filename:
            raise
        if error.errno not in _UNSUPPORTED_ERRNOS:
            raise InputError(f"Cannot lock {file} ({error.strerror}). Use a directory on a local disk.") from error
        lock = SoftFileLock(f"{file}{_MARKER_SUFFIX}")
        lock.acquire(timeout=timeout)
    return lock


def format_stale_lock_hint(error: Timeout) -> str:
    """Return a hint for a marker file, which outlives a process that was killed on another host, or else ''."""
    is_marker = error.lock_file.endswith(_MARKER_SUFFIX)
    return f" If that process has ended, delete {error.lock_file}." if is_marker else ""


@contextmanager
def hold_lock(file: Path, wait_message: str) -> Iterator[None]:
    """Hold an exclusive lock on `file`. After 2 seconds of waiting, log `wait_message` and wait without a timeout."""
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        lock = acquire_lock(file, timeout=2)
    except Timeout as error:
        log_info(wait_message + format_stale_lock_hint(error))
        lock = acquire_lock(file, timeout=-1)
    try:
        yield
    finally:
        lock.release()
