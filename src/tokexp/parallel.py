"""Blocks of work side by side. numpy and the native core release the GIL, so threads serve."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import copy_context
from typing import TypeVar

from tokexp import limits
from tokexp.progress import progress_bar

Block = TypeVar("Block")
Result = TypeVar("Result")


def map_blocks(work: Callable[[Block], Result], blocks: Sequence[Block], threads: int, label: str) -> Iterator[Result]:
    """The results in order, with a progress bar. Few are held at a time, and Ctrl-C waits for one block at most."""
    with progress_bar(label, len(blocks)) as progress:
        for done, result in enumerate(_in_order(work, blocks, threads), start=1):
            if progress:
                progress(done)
            yield result


def _in_order(work: Callable[[Block], Result], blocks: Sequence[Block], threads: int) -> Iterator[Result]:
    if (workers := min(threads, limits.usable_cores(), len(blocks))) <= 1:
        yield from map(work, blocks)
        return
    pool = ThreadPoolExecutor(workers, initializer=limits.cap_threads, initargs=(threads // workers,))
    started: deque[Future[Result]] = deque()
    try:
        for block in blocks:
            started.append(pool.submit(copy_context().run, work, block))
            if len(started) > 2 * workers:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
