"""`dct`: the rounded orthonormal DCT over time of a chunk less the last step of its context."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokexp.actions.options import DctOptions, EncoderSettings
from tokexp.actions.quantizers.axes import sparse_rotation, time_basis
from tokexp.actions.quantizers.chunks import Chunks, Floats
from tokexp.actions.quantizers.transform import ROUNDING, Blocks, Frame, Levels, SearchGoal, Transform
from tokexp.corpus import Ends, lengths_of, starts_of
from tokexp.errors import InputError

_LARGEST_LEVEL = 2.0**40  # up to here, float rounding is small beside the grid
_SEARCH_MARGIN = 1.5


def dct_basis(chunk: int) -> Floats:
    """[frequency, step], of the orthonormal DCT-II."""
    steps = np.arange(chunk)
    basis: Floats = np.cos(np.outer(steps, steps + 0.5) * (np.pi / chunk)) * np.sqrt(2 / chunk)
    basis[0] /= np.sqrt(2)
    return basis


class Cosines(Transform[DctOptions]):
    def __init__(self, options: DctOptions, frame: Frame, arrays: dict[str, Floats]) -> None:
        super().__init__(options, frame, arrays)
        fix = "Raise quantizer.scale" if options.scale else "Lower quantizer.tolerance"
        self.spacing = frame.spacing(options.spacing, fix)
        # Both are orthonormal: [frequency, step], and [D, axis].
        self.basis = arrays["basis"] if "basis" in arrays else dct_basis(frame.chunk or 0)
        self.rotation = arrays.get("rotation")

    @classmethod
    def fit(cls, options: DctOptions, frame: Frame, blocks: Blocks) -> dict[str, Floats]:
        arrays: dict[str, Floats] = {}
        if options.learn_basis:
            arrays["basis"] = time_basis(map(cls(options, frame, arrays).moves, blocks()))
        if options.rotate:
            arrays["rotation"] = sparse_rotation(map(cls(options, frame, arrays).coefficients, blocks()))
        return arrays

    @classmethod
    def array_shapes(cls, options: DctOptions, frame: Frame) -> dict[str, tuple[int, ...]]:
        sizes = {"basis": (frame.chunk or 0) * options.learn_basis, "rotation": len(frame.unit) * options.rotate}
        return {name: (size, size) for name, size in sizes.items() if size}

    def broken_promise(self, error: Floats, chunks: Chunks, slack: NDArray[Any]) -> str | None:
        # Where a joint rests but for float noise, the grid is as fine as the floats that the decoder must round to.
        error = np.maximum(error - np.spacing(np.abs(chunks.values)) / self.frame.unit, 0)
        # The transform is orthonormal, so a chunk's squared error is that of its rounded coefficients.
        squared = np.add.reduceat(np.nansum(error**2, axis=1), starts_of(chunks.ends))
        allowed = lengths_of(chunks.ends) * error.shape[1] * (self.options.spacing / 2) ** 2 + slack
        if (excess := (squared / allowed).max()) > 1 + ROUNDING:
            return f"A decoded chunk's squared error is {excess:g} times what the quantizer allows."
        return None

    def search_goal(self, encoder: EncoderSettings) -> SearchGoal:
        return SearchGoal(math.inf, 1 / max(self.token_cost(encoder) / self.options.spacing**2, 1e-12), _SEARCH_MARGIN)

    def token_cost(self, encoder: EncoderSettings) -> float:
        return self.options.spacing**2 if encoder.token_cost is None else encoder.token_cost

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
