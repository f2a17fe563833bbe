"""Figures for each chunk, in normalised units. Padding and absent dimensions do not count."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from tokexp.actions import motion
from tokexp.actions.probe.examples import Examples
from tokexp.actions.quantizers.chunks import Floats

Apart = Callable[[Floats, Floats], Floats]  # as `Quantizer.apart`


def distance(one: Floats, other: Floats, examples: Examples, apart: Apart) -> Floats:
    """The RMSE."""
    return np.asarray(np.sqrt(np.mean(apart(one, other) ** 2, axis=(1, 2), where=examples.counted)))


def energy(first: Floats, second: Floats, examples: Examples, apart: Apart) -> Floats:
    """The energy score (Gneiting and Raftery, 2007), without bias, from two samples of each chunk."""
    missed = distance(first, examples.values, examples, apart) + distance(second, examples.values, examples, apart)
    return (missed - distance(first, second, examples, apart)) / 2


def moves(examples: Examples, apart: Apart) -> NDArray[np.bool_]:
    return motion.is_moving(_travel(examples.values, examples, apart))


def stands_still(predicted: Floats, examples: Examples, apart: Apart) -> NDArray[np.bool_]:
    """Where the data moves."""
    return motion.stalls(_travel(predicted, examples, apart), _travel(examples.values, examples, apart))


def _travel(chunks: Floats, examples: Examples, apart: Apart) -> Floats:
    """From the chunk's own first step, since a coarse code may rest a little off the action before."""
    origin = chunks[:, :1] if chunks.shape[1] > 1 else examples.last
    return motion.travel(np.where(examples.counted, apart(chunks, origin), 0))
