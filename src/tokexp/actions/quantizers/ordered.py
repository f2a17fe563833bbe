"""`ordered`: a chunk as a fixed number of ids, from coarse to fine."""

import logging

import numpy as np

from tokexp.actions.options import OrderedOptions
from tokexp.actions.quantizers.chunks import Chunks, Floats
from tokexp.actions.quantizers.codebook import AXES, REACH, Codebook
from tokexp.actions.quantizers.codebook_fitting import (
    CHOSEN_PLACES,
    enough_places,
    fit_codebook,
    native_codebook,
    sample_size,
)
from tokexp.actions.quantizers.cosines import dct_basis
from tokexp.actions.quantizers.transform import ANY, Blocks, Code, Frame, Levels, Transform
from tokexp.corpus import Ends
from tokexp.errors import InputError
from tokexp.limits import MAX_ORDERED_VALUES

log = logging.getLogger(__name__)

_FAST_SCALE = 10


class Ordered(Transform[OrderedOptions]):
    def __init__(self, options: OrderedOptions, frame: Frame, arrays: dict[str, Floats]) -> None:
        super().__init__(options, frame, arrays)
        basis, axes, centres = arrays["basis"], arrays["axes"], arrays["centres"]
        if len(axes) != len(centres) or axes.shape[2] != len(basis):
            raise InputError("The quantizer is damaged (its arrays do not fit). Restore the run folder from a copy.")
        self.code = Code(len(axes), options.alphabet)
        self.codebook, self._native = Codebook(basis, axes, centres), native_codebook(axes, centres)

    @classmethod
    def sample_size(cls, frame: Frame) -> int:
        values = (frame.chunk or 0) * len(frame.unit)
        if values > MAX_ORDERED_VALUES:
            raise InputError(
                f"A chunk holds {values:,} values, and quantizer=ordered takes at most {MAX_ORDERED_VALUES:,}. "
                f"Lower data.chunk to {MAX_ORDERED_VALUES // len(frame.unit)}."
            )
        return sample_size(values)

    @classmethod
    def fit(cls, options: OrderedOptions, frame: Frame, blocks: Blocks) -> dict[str, Floats]:
        moves = _even_sample(frame, blocks, cls.sample_size(frame))
        offset = _offset(moves)
        moves = np.nan_to_num(moves - offset).clip(-REACH, REACH)
        codebook = fit_codebook(moves, options.tokens or _choose_tokens(moves, options.alphabet), options.alphabet)
        return {"offset": offset, "basis": codebook.basis, "axes": codebook.axes, "centres": codebook.centres}

    @classmethod
    def array_shapes(cls, options: OrderedOptions, frame: Frame) -> dict[str, tuple[int, ...]]:
        places, width = options.tokens or ANY, len(frame.unit)
        return {
            "offset": (width,),
            "basis": (ANY, (frame.chunk or 0) * width),
            "axes": (places, AXES, ANY),
            "centres": (places, options.alphabet // 2, AXES),
        }

    def levels(self, chunks: Chunks) -> tuple[Levels, Floats]:
        moves = _moves(chunks, self.frame) - self.arrays["offset"]
        moves[np.isnan(moves)] = 0  # an absent dimension counts as still
        ids = self._native.encode(self.codebook.coordinates(moves))
        return ids.astype(np.int64).reshape(-1, 1), np.empty(0)

    def values(self, levels: Levels, ends: Ends, context: Floats) -> Floats:
        width = len(self.frame.unit)
        moves = self.codebook.decode(levels.reshape(len(ends), -1)).reshape(len(ends), -1, width)
        values: Floats = (moves + self.arrays["offset"]) * self.frame.unit + context[:, -1:]
        return values.reshape(-1, width)


def _moves(chunks: Chunks, frame: Frame) -> Floats:
    """[chunks, step, D], from the context, in normalised units."""
    values = chunks.values.reshape(len(chunks.ends), -1, len(frame.unit))
    with np.errstate(over="ignore"):
        return (values - chunks.context[:, -1:]) / frame.unit


def _even_sample(frame: Frame, blocks: Blocks, size: int) -> Floats:
    """The moves of at most `size` chunks, in order. It never holds much more than twice that."""
    kept: list[Floats] = []
    seen, every = 0, 1
    for chunks in blocks():
        kept.append(_moves(chunks, frame)[-seen % every :: every].copy())
        seen += len(chunks.ends)
        if seen > 2 * size * every:
            kept, every = [np.concatenate(kept)[::2]], 2 * every
    moves = np.concatenate(kept)
    count = min(size, len(moves))
    return moves[np.arange(count) * len(moves) // count]


def _offset(moves: Floats) -> Floats:
    """What the ids are centred on: staying still, or in a dimension that nearly never does, its median."""
    offset = np.zeros(moves.shape[2])
    for dimension, column in enumerate(moves.reshape(-1, len(offset)).T):
        if (present := column[np.isfinite(column)]).size:
            low, median, high = np.quantile(present, [0.02, 0.5, 0.98], method="lower")
            offset[dimension] = 0 if low <= 0 <= high else median
    return offset


def _choose_tokens(moves: Floats, alphabet: int) -> int:
    """As many as bring the mean validation chunk as near as FAST's rounding does."""
    held = np.arange(len(moves)) * 10 // len(moves) % 5 == 2  # whole stretches, since neighbours overlap
    if not held.any():
        return CHOSEN_PLACES[0]
    coefficients = dct_basis(moves.shape[1]) @ moves[held] * _FAST_SCALE
    goal = float(np.sqrt(((coefficients - np.rint(coefficients)) ** 2).mean(axis=(1, 2))).mean()) / _FAST_SCALE
    if tokens := enough_places(moves[~held], moves[held], goal, alphabet):
        return tokens
    log.warning(
        "With %d ids a chunk, the most that it chooses, quantizer=ordered is less exact than FAST on this data. "
        "Look at the errors, and for smaller ones raise quantizer.tokens or lower data.chunk.",
        CHOSEN_PLACES[-1],
    )
    return CHOSEN_PLACES[-1]
