"""Which code and machine made a run. Nothing here comes from environment variables."""

import functools
import importlib.metadata
import json
import os
import platform
import re
import subprocess
from pathlib import Path
from typing import Any

import psutil
import xxhash

import tokexp
from tokexp import _native
from tokexp._native import runtime
from tokexp.limits import usable_cores


@functools.cache
def code_digest() -> str:
    """A hash of the installed code. A version number can stay the same while the code changes."""
    python_files = sorted(Path(tokexp.__file__).parent.rglob("*.py"))
    digest = xxhash.xxh3_128()
    for path in [*python_files, Path(_native.__file__)]:
        digest.update(path.read_bytes())
    return digest.hexdigest()


@functools.cache
def library_versions(*names: str) -> dict[str, str]:
    """Of those that are installed. None is imported."""
    found = (next(iter(importlib.metadata.distributions(name=name)), None) for name in names)
    return {one.name: one.version for one in found if one}


@functools.cache
def software(*libraries: str) -> dict[str, Any]:
    return {
        "version": tokexp.__version__,
        "code_digest": code_digest(),
        "git_commit": _package_commit(),
        "project_git_commit": _git_commit(Path.cwd()),
        "compiler": runtime.COMPILER,
        "openmp": runtime.HAS_OPENMP,
        "libraries": {"python": platform.python_version(), **library_versions("numpy", "polars", *libraries)},
    }


def machine() -> dict[str, Any]:
    return {
        "system": f"{platform.system()} {platform.release()} {platform.machine()}",
        "processor": processor_name(),
        "cores": os.cpu_count(),
        "usable_cores": usable_cores(),
        "memory_mb": psutil.virtual_memory().total // 2**20,
    }


@functools.cache
def processor_name() -> str:
    description = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*: (.*)", description.read_text()) if description.exists() else None
    return found[1] if found else platform.machine()


def _package_commit() -> str | None:
    """Known for an editable checkout, and for an install from git (PEP 610)."""
    checkout = Path(tokexp.__file__).parents[2]
    if (checkout / ".git").exists() and (checkout / "native").is_dir():
        return _git_commit(checkout)
    origin = json.loads(importlib.metadata.distribution("tokexp").read_text("direct_url.json") or "{}")
    commit: str | None = origin.get("vcs_info", {}).get("commit_id")
    return commit


def _git_commit(folder: Path) -> str | None:
    try:
        found = subprocess.run(["git", "rev-parse", "HEAD"], cwd=folder, capture_output=True, text=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return found.stdout.strip()
