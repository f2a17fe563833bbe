"""What threads=null stands for, and the limits of control groups."""

import os

import pytest

from tokexp import limits


@pytest.fixture(autouse=True)
def machine(tmp_path, monkeypatch):
    """Sixteen cores. Call it to put the process into control groups with these files."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(16)), raising=False)
    monkeypatch.setattr(limits, "_MEMBERSHIP", tmp_path / "membership")
    monkeypatch.setattr(limits, "_CONTROL_GROUPS", tmp_path)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)

    def join(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    limits._cpu_quota.cache_clear()
    yield join
    limits._cpu_quota.cache_clear()


@pytest.mark.parametrize(
    ("value", "threads"), [("1", 1), (" 6 ", 6), ("4,2", 4), ("64", 16), ("", 16), ("0", 16), ("-2", 16), ("all", 16)]
)
def test_omp_num_threads_lowers_the_default_only(monkeypatch, value, threads):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert (limits.thread_count(None), limits.thread_count(20), limits.usable_cores()) == (threads, 20, 16)


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 16),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "6400000 100000"}, 16),
        ("0::/pod/a:b", {"pod/cpu.max": "200000 50000", "pod/a:b/cpu.max": "800000 100000"}, 4),
        ("0::/ours", {"theirs/cpu.max": "100000 100000"}, 16),
        ("3:cpu,cpuacct:/job\n0::/", {"cpu/job/cpu.cfs_quota_us": -1, "cpu/job/cpu.cfs_period_us": 100000}, 16),
        ("3:cpu,cpuacct:/job\n0::/", {"cpu/job/cpu.cfs_quota_us": 500000, "cpu/job/cpu.cfs_period_us": 100000}, 5),
        # Docker names the host's group, and mounts it as the root.
        ("4:cpuset:/\n3:cpu:/docker/1f", {"cpu/cpu.cfs_quota_us": 200000, "cpu/cpu.cfs_period_us": 100000}, 2),
    ],
)
def test_a_cpu_quota_at_any_level_counts(machine, membership, files, cores):
    machine(membership, files)
    assert limits.thread_count(None) == limits.usable_cores() == cores


@pytest.mark.parametrize(
    ("membership", "file"), [("0::/job/step", "job/memory.max"), ("4:memory:/job", "memory/job/memory.limit_in_bytes")]
)
def test_a_memory_limit_at_any_level_counts(machine, membership, file):
    assert limits.free_memory() > 0
    machine(membership, {file: 4096, "job/step/memory.max": "max"})
    assert limits.free_memory() == 0
