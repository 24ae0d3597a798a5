import errno
from pathlib import Path

import pytest
from filelock import Timeout

from fdd_cli.utils.errors import InputError
from fdd_cli.utils.locks import acquire_lock
from tests.support.platforms import disable_flock


@pytest.mark.parametrize("error_number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_lock_is_exclusive_without_flock(monkeypatch, error_number):
    Path("a.lock").touch()
    disable_flock(monkeypatch, error_number)
    lock = acquire_lock(Path("a.lock"), timeout=0)
    with pytest.raises(Timeout):
        acquire_lock(Path("a.lock"), timeout=0)
    lock.release()
    assert acquire_lock(Path("a.lock"), timeout=0).is_locked


def test_other_lock_errors_name_the_file(monkeypatch):
    disable_flock(monkeypatch, errno.EIO)
    with pytest.raises(InputError, match=r"Cannot lock a\.lock"):
        acquire_lock(Path("a.lock"), timeout=0)
