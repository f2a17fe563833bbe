"""How many of a sweep's jobs are done, and how long the rest may take."""

import os
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from tokexp.store import layout
from tokexp.store.plan import Job

_QUIET_SECONDS = 2  # between two lines


class Headway:
    def __init__(self, total: int, done: int) -> None:
        self.total, self.done = total, done
        self._done_before, self._start, self._said = done, time.monotonic(), -float("inf")

    def reach(self, done: int) -> None:
        now, is_new, self.done = time.monotonic(), done > self.done, done
        if is_new and (done == self.total or now - self._said >= _QUIET_SECONDS):
            self._said = now
            left = (now - self._start) / (done - self._done_before) * (self.total - done)
            sys.stderr.write(f"{done} of {self.total} jobs done" + f", about {duration(left)} left" * bool(left) + "\n")

    @contextmanager
    def watching(self, jobs: Sequence[Job]) -> Iterator[None]:
        """For jobs that run elsewhere. Their folders tell of them, whatever the launcher."""
        before, stop = self.done, threading.Event()
        waiting = {Path(job.folder): _ending(Path(job.folder)) for job in jobs}  # it may have failed before

        def watch() -> None:
            while waiting and not stop.wait(min(0.2 + (time.monotonic() - self._start) / 100, 30)):
                with suppress(OSError):
                    for folder in waiting.keys() & set(next(iter(waiting)).parent.iterdir()):
                        if _ending(folder) not in (None, waiting[folder]):
                            del waiting[folder]
                    self.reach(before + len(jobs) - len(waiting))

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()
        try:
            yield
        finally:
            stop.set()
            watcher.join()
        self.reach(before + len(jobs))


def _ending(folder: Path) -> int | None:
    """When its job ended. It lists the folder: asked for a file by name, an NFS client remembers that it is missing."""
    with suppress(OSError), os.scandir(folder) as entries:
        return max(
            (it.stat().st_mtime_ns for it in entries if it.name in (layout.METRICS, layout.FAILURE)), default=None
        )
    return None


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 90 * 60 else f"{seconds / 3600:.1f} h"
