"""The sizes that tokexp accepts, and the resources of this process."""

import os
import resource
from pathlib import Path

import psutil

from tokexp.errors import InputError

MAX_DIMENSIONS = 1024
MAX_CHUNK = 100_000
MAX_DCT_CHUNK = 2048
MAX_SET_LOOKAHEAD = 256
MAX_LOOKAHEAD = 100_000
MAX_VOCAB_SIZE = 4_000_000
MAX_STEPS = 1_000_000_000
MAX_LINE_BYTES = 256 * 2**20
MAX_TOKEN_BYTES = 256 * 2**20
MAX_THREADS = 1024
MAX_JOBS = 10_000


def usable_cores() -> int:
    """The cores that this process may run on."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def thread_count(threads: int | None) -> int:
    return usable_cores() if threads is None else threads


def free_memory() -> int:
    """Bytes that this process may still take, under the machine's, its own and its control groups' limits."""
    usage = psutil.Process().memory_info()
    room = [psutil.virtual_memory().available, *(limit - usage.rss for limit in _control_group_limits())]
    address_space, _ = resource.getrlimit(resource.RLIMIT_AS)
    if address_space != resource.RLIM_INFINITY:
        room.append(address_space - usage.vms)
    return max(int(min(room)), 0)


def require_memory(needed: int, purpose: str, fix: str) -> None:
    """Refuse work that would not fit, before the system kills the process for it."""
    if needed < 16 * 2**20:  # asking the system would cost more than such a job
        return
    free = free_memory()
    if needed > free:
        raise InputError(
            f"{purpose} needs about {needed / 2**20:,.0f} MB of memory, and {free / 2**20:,.0f} MB are free. {fix}"
        )


def _control_group_limits() -> list[int]:
    """Containers and Slurm cap memory through cgroup v2, at any level above the process."""
    membership = Path("/proc/self/cgroup")
    lines = membership.read_text().splitlines() if membership.exists() else []
    groups = [Path(line.removeprefix("0::")) for line in lines if line.startswith("0::")]
    files = [Path(f"/sys/fs/cgroup{level}", "memory.max") for group in groups for level in (group, *group.parents)]
    values = [file.read_text().strip() for file in files if file.exists()]
    return [int(value) for value in values if value.isdigit()]
