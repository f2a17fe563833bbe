"""The sizes and times of files, which tell without a read that they have not changed."""

import os
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

import xxhash

_SECOND = 10**9
# A second write within one tick of the file system's clock leaves the same times. Some clocks tick every 2 s.
_FINE_TICK, _COARSE_TICK = _SECOND // 20, 2 * _SECOND
_FOOTAGE = "videos"  # at the top of a dataset's folder: most of its files, and never read


def stamp(paths: Iterable[Path]) -> str | None:
    """A hash of these files and of those in these folders. None if a change to one might not show in it."""
    digest, now = xxhash.xxh3_128(), time.time_ns()
    try:
        for file in (file for path in paths for file in _files(path)):
            status = os.stat(file)  # noqa: PTH116 (there may be 100,000, and a Path costs more than the call)
            changed = status.st_ctime_ns  # which no program can set back, unlike the time of modification
            if now - changed < (_FINE_TICK if changed % _SECOND else _COARSE_TICK):
                return None
            digest.update(repr((file, status.st_ino, status.st_size, status.st_mtime_ns, changed)).encode())
    except OSError:  # the reader says what is wrong, if it needs that file
        return None
    return digest.hexdigest()


def _files(path: Path) -> Iterator[str]:
    top = str(path.absolute())
    if not os.path.isdir(top):  # noqa: PTH112
        yield top
        return
    seen = set()
    for folder, inner, names in os.walk(top, followlinks=True):
        is_new = (real := os.path.realpath(folder)) not in seen  # links may form a loop
        seen.add(real)
        is_footage = folder == f"{top}/{_FOOTAGE}" and not names  # an array of that name would have its header here
        inner[:] = sorted(name for name in inner if is_new and not is_footage and not name.startswith("."))
        yield from (f"{folder}/{name}" for name in sorted(names))
