"""Figures for each chunk, in normalised units. Padding and absent dimensions do not count."""

import numpy as np
from numpy.typing import NDArray

from tokexp.actions.probe.examples import Examples
from tokexp.actions.quantizers.chunks import Floats

_MOVING = 0.1  # the travel from which a chunk moves
_STILL = 0.1  # a prediction stands still if it travels less than this share of the true chunk's travel


def distance(one: Floats, other: Floats, examples: Examples, unit: Floats) -> Floats:
    """The RMSE."""
    return np.asarray(np.sqrt(np.mean(((one - other) / unit) ** 2, axis=(1, 2), where=examples.counted)))


def energy(first: Floats, second: Floats, examples: Examples, unit: Floats) -> Floats:
    """The energy score (Gneiting and Raftery, 2007), without bias, from two samples of each chunk."""
    missed = distance(first, examples.values, examples, unit) + distance(second, examples.values, examples, unit)
    return (missed - distance(first, second, examples, unit)) / 2


def moves(examples: Examples, unit: Floats) -> NDArray[np.bool_]:
    return _travel(examples.values, examples, unit) > _MOVING


def stands_still(predicted: Floats, examples: Examples, unit: Floats) -> NDArray[np.bool_]:
    """Where the data moves."""
    is_still = _travel(predicted, examples, unit) < _STILL * _travel(examples.values, examples, unit)
    return np.asarray(is_still & moves(examples, unit))


def _travel(chunks: Floats, examples: Examples, unit: Floats) -> Floats:
    """The farthest that a dimension gets from where it began.

    That is the chunk's own first step, since a coarse code may rest a little off the action before.
    """
    origin = chunks[:, :1] if chunks.shape[1] > 1 else examples.last
    return np.asarray(np.max(np.abs(chunks - origin) / unit, axis=(1, 2), where=examples.counted, initial=0))
