"""Each value's distance from the step before its chunk, on the μ-law's logarithmic grid."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokexp.actions.quantizers.chunks import Chunks, Floats
from tokexp.actions.quantizers.transform import ROUNDING, Levels, Transform
from tokexp.corpus import Ends, lengths_of
from tokexp_example import MuLawOptions

_LARGEST_EXPONENT = 600  # a model may sample any level, and it must decode to a finite value


class MuLaw(Transform[MuLawOptions]):
    @property
    def _step(self) -> float:
        """Between levels, in log(1 + mu × distance)."""
        return float(np.log1p(self.options.mu)) / self.options.levels

    def levels(self, chunks: Chunks) -> tuple[Levels, Floats]:
        moves = self._moves(chunks)
        exact = np.sign(moves) * np.log1p(self.options.mu * np.abs(moves)) / self._step
        return np.rint(exact).astype(np.int64), exact - np.rint(exact)

    def values(self, levels: Levels, ends: Ends, context: Floats) -> Floats:
        sizes = np.expm1(np.minimum(np.abs(levels * self._step), _LARGEST_EXPONENT)) / self.options.mu
        values: Floats = _origins(context, ends) + np.sign(levels) * sizes * self.frame.unit
        return values

    def broken_promise(self, error: Floats, chunks: Chunks, slack: NDArray[Any]) -> str | None:
        """The error is at most half a level, which is a fixed share of 1 / mu + the distance."""
        allowed = np.expm1(self._step / 2) * (1 / self.options.mu + np.abs(self._moves(chunks)))
        excess = np.nanmax(error / allowed)
        return None if excess <= 1 + ROUNDING else f"A value is off by {excess:g} times half a level."

    def _moves(self, chunks: Chunks) -> Floats:
        """In normalised units. An absent dimension is NaN, and counts as still."""
        return np.nan_to_num((chunks.values - _origins(chunks.context, chunks.ends)) / self.frame.unit)


def _origins(context: Floats, ends: Ends) -> Floats:
    return context[:, -1].repeat(lengths_of(ends), axis=0)
