"""The error that users' mistakes raise, and helpers that word it."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class InputError(ValueError):
    """A mistake in data, settings or arguments. The message names the place and the fix."""


def suggest(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, or else lists them all."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    nearest = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.7)
    if nearest:
        return f"Did you mean {by_lower_case[nearest[0]]}?"
    return f"Choose from: {', '.join(sorted(by_lower_case.values()))}."


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs the module {error.name}. Install it from tokexp's source folder: pip install '.[{extra}]'"
        ) from error
