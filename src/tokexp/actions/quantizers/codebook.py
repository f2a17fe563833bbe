"""The arithmetic of the quantizer `ordered`. It imports only numpy, so that an export can carry this file.

A chunk's move is its steps less its reference, in normalised units. The move is the sum of one small motion for each
place, which the id at that place picks: id 2k adds centre k of the place along the place's axes, and id 2k + 1 takes it
away. Centre 0 is zero. Encoding picks, place by place, the id that leaves the least.

Moves and centres are whole numbers of ticks, and directions are multiples of 2⁻¹⁶, so every product and sum is exact
in float64. Ids and decoded values are therefore the same for any BLAS, batch, thread count and processor.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
TICKS = 2**14  # in a normalised unit
DIRECTION_STEPS = 2**16
# Of a value, in normalised units. A dimension's whole training range is at most 20, so no ids reach this far.
REACH = 64


def in_ticks(moves: Floats) -> Floats:
    """[chunks, steps, D] as [chunks, steps × D]."""
    ticks: Floats = np.rint(moves.clip(-REACH, REACH) * TICKS)
    return ticks.reshape(len(moves), -1)


class Codebook:
    def __init__(self, basis: Floats, widths: Floats, axes: Floats, centres: Floats) -> None:
        self.basis = basis  # [rank, steps × D]: spans all that the ids can say
        self.widths = widths  # [places]: how many axes each has
        self.axes = axes  # [axes, rank], place after place
        self.centres = centres  # [axes, pairs]: how far along each axis each centre of its place lies
        self._place_of = np.repeat(np.arange(len(widths)), widths.astype(np.int64))

    def coordinates(self, moves: Floats) -> Floats:
        """From [chunks, steps, D] to [chunks, rank]."""
        return np.asarray(np.rint(in_ticks(moves) @ self.basis.T))

    def encode(self, moves: Floats) -> NDArray[np.int32]:
        """From [chunks, steps, D] to [chunks, places]. Of equally near centres the lowest id wins."""
        residual = self.coordinates(moves)
        ids = np.empty((len(moves), len(self.widths)), np.int32)
        for place in range(len(self.widths)):
            axes, centres = self.axes[self._place_of == place], self.centres[self._place_of == place]
            along = np.rint(residual @ axes.T) @ centres
            pairs = (np.abs(along) - (centres**2).sum(axis=0) / 2).argmax(axis=1)
            negative = along[np.arange(len(pairs)), pairs] < 0
            ids[:, place] = 2 * pairs + negative
            residual -= np.rint((centres[:, pairs] * (1 - 2 * negative)).T @ axes)
        return ids

    def decode(self, ids: NDArray[Any]) -> Floats:
        """From [chunks, at most places] to [chunks, steps × D]. A place that is left out adds nothing, like id 0."""
        used = int(self._place_of.searchsorted(ids.shape[1]))
        ids = ids[:, self._place_of[:used]]
        along = self.centres[np.arange(used), ids >> 1] * (1 - 2 * (ids & 1))
        return np.asarray(np.rint(along @ self.axes[:used]) @ self.basis / TICKS)
