"""Naming the file when its library fails."""

from collections.abc import Iterator
from contextlib import contextmanager

from tokexp.errors import InputError


@contextmanager
def reading(place: object, form: str) -> Iterator[None]:
    """Name the file when its library fails. Libraries raise all sorts of errors for damaged input."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0][:200] or type(error).__name__
        raise InputError(
            f"Cannot read {place} as {form} ({cause}). If it is empty, cut short or damaged, copy or write it again."
        ) from error
