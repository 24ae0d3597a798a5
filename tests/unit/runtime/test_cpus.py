import os
from pathlib import Path

import pytest

from fdd_cli.runtime import cpus
from fdd_cli.runtime.device import use_threads
from fdd_cli.runtime.workers import plan_workers


@pytest.fixture
def large_host(monkeypatch):
    """64 CPUs, of which the affinity mask allows 16. The cgroup files are in the working directory."""
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(16)), raising=False)
    monkeypatch.setattr(cpus, "_CGROUP_MEMBERSHIP", Path("membership"))
    monkeypatch.setattr(cpus, "_CGROUP_ROOT", Path("cgroup"))
    for name in (*cpus.SCHEDULER_VARIABLES, "OMP_NUM_THREADS"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize(
    ("membership", "files", "environment", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, {}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, {}, 3),
        ("0::/job/step", {"job/cpu.max": "400000 100000", "job/step/cpu.max": "max 100000"}, {}, 4),
        ("1:cpu,cpuacct:/docker/1", {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, {}, 1),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, {}, 16),
        ("", {}, {"SLURM_CPUS_PER_TASK": "4", "SLURM_CPUS_ON_NODE": "8"}, 4),
        ("", {}, {"NSLOTS": "32", "NCPUS": "", "PBS_NUM_PPN": "0"}, 16),
    ],
)
def test_cpu_count_is_the_smallest_limit(large_host, monkeypatch, membership, files, environment, expected):
    Path("membership").write_text(membership)
    for name, content in files.items():
        Path("cgroup", name).parent.mkdir(parents=True, exist_ok=True)
        Path("cgroup", name).write_text(content + "\n")
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    assert cpus.get_cpu_count() == expected
    cpus.limit_thread_pools()
    assert os.environ.get("OMP_NUM_THREADS") == (None if expected == 16 else str(expected))


def test_sweep_workers_respect_the_scheduler(large_host, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "2")
    with use_threads(4):
        assert plan_workers("cpu", None, 10) == [{"device": "cpu", "threads": 1}] * 2
