"""`dct`: the rounded orthonormal DCT over time of a chunk less the last step of its context."""

from dataclasses import dataclass

import numpy as np

from tokexp.actions.quantizers.chunks import Chunks, Floats
from tokexp.actions.quantizers.differences import Levels
from tokexp.corpus import Ends
from tokexp.errors import InputError

_LARGEST_LEVEL = 2.0**40  # up to here, float rounding is small beside the grid


def dct_basis(chunk: int) -> Floats:
    """[frequency, step], of the orthonormal DCT-II."""
    steps = np.arange(chunk)
    basis: Floats = np.cos(np.outer(steps, steps + 0.5) * (np.pi / chunk)) * np.sqrt(2 / chunk)
    basis[0] /= np.sqrt(2)
    return basis


@dataclass(frozen=True)
class Cosines:
    spacing: Floats  # [D], in the data's own units
    basis: Floats  # [frequency, step], orthonormal: the DCT's, or a learned one
    rotation: Floats | None = None  # [D, axis], orthonormal
    order = 0  # a level changes one coefficient, and no later one

    def moves(self, chunks: Chunks) -> Floats:
        """[chunks, step, D], from the context, in grid spacings. Absent dimensions count as still."""
        values = chunks.values.reshape(-1, len(self.basis), len(self.spacing))
        with np.errstate(all="ignore"):
            moves = np.where(np.isnan(values), 0, (values - chunks.context[:, -1:]) / self.spacing)
        if (too_far := ~(np.abs(moves) < _LARGEST_LEVEL)).any():
            chunk, step, dimension = np.argwhere(too_far)[0]
            raise InputError(
                f"Step {step} of a chunk, dimension {dimension}: {values[chunk, step, dimension]:g} is too far from "
                "the context for a DCT in floats. Mend the value, lower quantizer.scale, or use quantizer=delta."
            )
        return moves

    def coefficients(self, chunks: Chunks) -> Floats:
        moves = self.moves(chunks)
        return self.basis @ (moves if self.rotation is None else moves @ self.rotation)

    def levels(self, chunks: Chunks) -> tuple[Levels, Floats]:
        """The levels, and what rounding left over."""
        coefficients = self.coefficients(chunks).reshape(chunks.values.shape)
        nearest = np.rint(coefficients)
        return nearest.astype(np.int64), coefficients - nearest

    def values(self, levels: Levels, ends: Ends, context: Floats) -> Floats:
        moves = self.basis.T @ levels.reshape(len(ends), len(self.basis), len(self.spacing)).astype(np.float64)
        if self.rotation is not None:
            moves = moves @ self.rotation.T
        values: Floats = moves * self.spacing + context[:, -1:]
        return values.reshape(levels.shape)
