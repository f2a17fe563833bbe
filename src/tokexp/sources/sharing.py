"""Work that several calls would repeat, such as parsing a file for each of its keys, is done once within a scope."""

from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Result = TypeVar("Result")

_results: ContextVar[dict[Hashable, Any] | None] = ContextVar("results", default=None)


@contextmanager
def sharing() -> Iterator[None]:
    """An inner scope starts empty, and lets go of its results when it ends."""
    before = _results.set({})
    try:
        yield
    finally:
        _results.reset(before)


def shared(key: Hashable, make: Callable[[], Result]) -> Result:
    if (results := _results.get()) is None:
        return make()
    if key not in results:
        results[key] = make()
    result: Result = results[key]
    return result
