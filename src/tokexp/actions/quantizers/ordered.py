"""`ordered`: a chunk as a fixed number of ids, from coarse to fine."""

import logging

import numpy as np

from tokexp.actions.options import OrderedOptions
from tokexp.actions.quantizers.chunks import Chunks, Floats
from tokexp.actions.quantizers.codebook import REACH, Codebook
from tokexp.actions.quantizers.codebook_fitting import (
    Trial,
    fit_codebook,
    native_codebook,
    run_trial,
    sample_size,
)
from tokexp.actions.quantizers.cosines import dct_basis
from tokexp.actions.quantizers.transform import ANY, Blocks, Code, Frame, Levels, Transform
from tokexp.corpus import Ends
from tokexp.errors import InputError
from tokexp.limits import MAX_ORDERED_VALUES

log = logging.getLogger(__name__)

_CODEBOOK = ("basis", "widths", "axes", "centres")
_FAST_SCALE = 10
_FEWEST_CHOSEN, _MOST_CHOSEN = 8, 64


class Ordered(Transform[OrderedOptions]):
    def __init__(self, options: OrderedOptions, frame: Frame, arrays: dict[str, Floats]) -> None:
        super().__init__(options, frame, arrays)
        basis, widths, axes, centres = (arrays[name] for name in _CODEBOOK)
        are_counts = ((widths >= 1) & (widths == widths.round())).all()
        if not (are_counts and widths.sum() == len(axes) == len(centres) and axes.shape[1] == len(basis)):
            raise InputError("The quantizer is damaged (its arrays do not fit). Restore the run folder from a copy.")
        self.code = Code(len(widths), options.alphabet)
        self.codebook, self._native = Codebook(basis, widths, axes, centres), native_codebook(widths, axes, centres)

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
        most = options.tokens or _MOST_CHOSEN
        trial = _trial(moves, most, options.alphabet)
        if trial.needed is None and options.tokens is None:
            log.warning(
                "With %d ids a chunk, the most that it chooses, quantizer=ordered is less exact than FAST on this "
                "data. Look at the errors, and for smaller ones raise quantizer.tokens or lower data.chunk.",
                most,
            )
        tokens = options.tokens or max(trial.needed or most, _FEWEST_CHOSEN)
        codebook = fit_codebook(moves, tokens, options.alphabet, trial)
        arrays = {"offset": offset, "overshoot": _overshoot(codebook, moves)}
        return arrays | {name: getattr(codebook, name) for name in _CODEBOOK}

    @classmethod
    def array_shapes(cls, options: OrderedOptions, frame: Frame) -> dict[str, tuple[int, ...]]:
        width = len(frame.unit)
        return {
            "offset": (width,),
            "overshoot": (width,),
            "basis": (ANY, (frame.chunk or 0) * width),
            "widths": (options.tokens or ANY,),
            "axes": (ANY, ANY),
            "centres": (ANY, options.alphabet // 2),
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


def _overshoot(codebook: Codebook, moves: Floats) -> Floats:
    """[D]: how far outside their own range they decode. An export must not take that much for a model's mistake."""
    ids = native_codebook(codebook.widths, codebook.axes, codebook.centres).encode(codebook.coordinates(moves))
    true, decoded = (one.reshape(-1, moves.shape[2]) for one in (moves, codebook.decode(ids)))
    return np.asarray(np.maximum(true.min(axis=0) - decoded.min(axis=0), decoded.max(axis=0) - true.max(axis=0)))


def _trial(moves: Floats, most: int, alphabet: int) -> Trial:
    """Its goal is to bring the mean validation chunk as near as FAST's rounding does."""
    held = np.arange(len(moves)) * 10 // len(moves) % 5 == 2  # whole stretches, since neighbours overlap
    if not held.any():
        return Trial(False, _FEWEST_CHOSEN)
    coefficients = dct_basis(moves.shape[1]) @ moves[held] * _FAST_SCALE
    goal = float(np.sqrt(((coefficients - np.rint(coefficients)) ** 2).mean(axis=(1, 2))).mean()) / _FAST_SCALE
    return run_trial(moves[~held], moves[held], goal, min(_FEWEST_CHOSEN, most), most, alphabet)
