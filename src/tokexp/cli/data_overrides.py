"""The few overrides that commands on a finished run take."""

from collections.abc import Sequence
from typing import Any

from tokexp.errors import InputError


def data_overrides(lines: Sequence[str]) -> dict[str, Any]:
    """One value for each key."""
    if not lines:
        return {}
    if stray := next((line for line in lines if "=" not in line), None):
        raise InputError(f"{stray} is one argument too many. Put a glob in quotes, so that the shell leaves it whole.")
    from tokexp.compose.composer import Composer

    parsed = Composer().parse(lines)
    if odd := parsed.for_hydra + [axis.line for axis in parsed.axes.values() if len(axis.values) > 1]:
        raise InputError(f"{odd[0]} does not apply here. Give one value for each key; write a list as [a,b].")
    return {key: axis.resolved()[0] for key, axis in parsed.axes.items()}
