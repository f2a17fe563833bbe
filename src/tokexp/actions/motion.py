"""Whether chunks move, as the cheap figures and the probe both mean it."""

import numpy as np
from numpy.typing import NDArray

from tokexp.actions.quantizers.chunks import Floats

_MOVING = 0.02  # the travel from which a chunk moves, in normalised units
_STILL = 0.1  # a copy stands still if it travels less than this share of the true chunk's travel


def travel(moves: Floats) -> Floats:
    """Of [chunks, steps, D] from where each began: the farthest that a dimension gets. NaN does not count."""
    return np.asarray(np.fmax.reduce(np.abs(moves), axis=(1, 2), initial=0))


def is_moving(true_travel: Floats) -> NDArray[np.bool_]:
    return true_travel > _MOVING


def stalls(own_travel: Floats, true_travel: Floats) -> NDArray[np.bool_]:
    return (own_travel < _STILL * true_travel) & is_moving(true_travel)
