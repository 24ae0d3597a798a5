"""Count the CPUs that this process may use. Importing this module does not import torch."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_CGROUP_MEMBERSHIP, _CGROUP_ROOT = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
#: Set by Slurm, Grid Engine, PBS Pro, Torque and LSF, which need not enforce their allocation.
SCHEDULER_VARIABLES = (
    "SLURM_CPUS_PER_TASK",
    "SLURM_CPUS_ON_NODE",
    "NSLOTS",
    "NCPUS",
    "PBS_NUM_PPN",
    "LSB_DJOB_NUMPROC",
)


def get_cpu_count() -> int:
    """Return the smallest of the affinity mask's size, the cgroup CPU quotas and the scheduler's allocation."""
    values = (os.environ.get(name, "") for name in SCHEDULER_VARIABLES)
    allocations = [int(value) for value in values if value.isdecimal() and int(value)]
    return min([_get_affinity_count(), *allocations, *_iter_cgroup_quotas()])


def limit_thread_pools() -> None:
    """Size the OpenMP and BLAS pools, which only respect the affinity mask. Call this before importing torch."""
    if (count := get_cpu_count()) < _get_affinity_count():
        os.environ.setdefault("OMP_NUM_THREADS", str(count))


def _get_affinity_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _iter_cgroup_quotas() -> Iterator[int]:
    """Yield the quota, rounded up to whole CPUs, of this process's cgroup and of each ancestor that has one."""
    if not _CGROUP_MEMBERSHIP.is_file():
        return
    for line in _CGROUP_MEMBERSHIP.read_text(errors="replace").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        # cgroup v2 lists no controllers. v1 has a hierarchy for each.
        mount, names = ("cpu", ["cpu.cfs_quota_us", "cpu.cfs_period_us"]) if controllers else ("", ["cpu.max"])
        group = Path(path.lstrip("/"))
        for directory in (group, *group.parents):
            # Without a quota, the files are missing or hold "max" or -1.
            with suppress(OSError, ValueError):
                text = " ".join((_CGROUP_ROOT / mount / directory / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0:
                    yield math.ceil(quota / period)
