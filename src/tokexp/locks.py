"""Locks that the system frees when their holder dies.

A lock that is only a file's presence, which libraries fall back on, would outlive `kill -9` and hang the next run.
"""

import errno
import fcntl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from tokexp.errors import InputError

_POLL_SECONDS = 0.05


class NoLocks(InputError):
    """The file system has none."""


def try_lock(file: IO[Any]) -> bool:
    """It is held until the file is closed. NFS needs the file to be open for writing."""
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, errno.EINVAL):
            raise
        raise NoLocks(
            f"The file system of {Path(file.name).parent} has no file locks ({error.strerror}), which keep two "
            "processes from writing one run. Use a folder elsewhere, or have it mounted with locks (flock)."
        ) from error
    return True


@contextmanager
def locked(path: Path, wait_seconds: float | None = None) -> Iterator[None]:
    """None waits without end."""
    path.parent.mkdir(parents=True, exist_ok=True)
    start = time.monotonic()
    with path.open("ab") as file:
        while not try_lock(file):
            if wait_seconds is not None and time.monotonic() - start > wait_seconds:
                raise InputError(
                    f"Another tokexp process is writing to {path.parent}. Wait for it, or use another folder."
                )
            time.sleep(_POLL_SECONDS)
        yield
