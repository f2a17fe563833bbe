"""A progress bar, where standard error is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager


@contextmanager
def progress_bar(label: str, total: int | None) -> Iterator[Callable[[int], None] | None]:
    """Yield the callback for a native trainer. The bar opens at its first call, so short work shows none."""
    if not sys.stderr.isatty():
        yield None
        return
    with ExitStack() as stack:
        bar = None

        def report(done: int) -> None:
            nonlocal bar
            if bar is None:
                from rich.console import Console
                from rich.progress import Progress

                bar = stack.enter_context(Progress(console=Console(stderr=True), transient=True, auto_refresh=False))
                bar.add_task(label, total=total)
            bar.update(bar.task_ids[0], completed=done, refresh=True)

        yield report
