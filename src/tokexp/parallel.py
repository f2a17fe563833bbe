"""Blocks of work side by side. numpy and the native core release the GIL, so threads serve."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import copy_context
from threading import Thread
from typing import TypeVar

from tokexp import limits
from tokexp.progress import progress_bar

Block = TypeVar("Block")
Result = TypeVar("Result")
_SIGNAL_SECONDS = 0.1  # a signal that reaches another thread ends no wait


def map_blocks(work: Callable[[Block], Result], blocks: Sequence[Block], threads: int, label: str) -> Iterator[Result]:
    """The results in order, with a progress bar. Few are held at a time, and Ctrl-C waits for one block at most."""
    with progress_bar(label, len(blocks)) as progress:
        for done, result in enumerate(_in_order(work, blocks, threads), start=1):
            if progress:
                progress(done)
            yield result


def wait_for(call: Callable[[], Result], label: str) -> Result:
    """For a library's long call, which releases the GIL and never looks for signals.

    Ctrl-C ends the wait at once. The call then goes on unused, until it or the process ends.
    """
    outcome = Future[Result]()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    with progress_bar(label, None):
        Thread(target=run, daemon=True).start()  # the process would wait for a pool's thread
        while not outcome.done():
            wait([outcome], _SIGNAL_SECONDS)
    return outcome.result()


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
