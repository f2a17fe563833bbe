"""The range of the actions as a policy emits them: less the state, where that is the context."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokexp import limits
from tokexp.actions.corpus import Episodes, to_width
from tokexp.actions.quantizers.chunks import Floats
from tokexp.actions.quantizers.dimensions import PAST_ACTIONS, TURN, Dimensions
from tokexp.corpus import lengths_of


def move_range(episodes: Episodes, chunk: int | None, angles: Sequence[int]) -> Floats:
    """[2, D]: the least and the greatest action less the state, in a chunk that starts anywhere, or NaN."""
    moves = _extent(_moves_from_state(batch, chunk, list(angles)) for batch in episodes.batches())
    for angle in angles:
        if np.abs(moves[:, angle]).max() > np.pi:  # the shortest way round is then the other one
            moves[:, angle] = -np.pi, np.pi
    return moves


def beyond_range(episodes: Episodes, dimensions: Dimensions, chunk: int | None, uses_context: bool) -> dict[str, float]:
    """How far held-out actions leave the training range, in the data's own units. An export allows for that."""
    if chunk is None or dimensions.range is None or (uses_context and dimensions.context == PAST_ACTIONS):
        return {}
    trained, found = dimensions.range, _extent(_extent([batch.values]) for batch in episodes.batches())
    if uses_context and dimensions.move_range is not None:
        moves = move_range(episodes, chunk, np.flatnonzero(dimensions.is_angle).tolist())
        trained, found = dimensions.move_range, np.where(dimensions.absolute, found, moves)
    with np.errstate(over="ignore"):
        beyond = np.nan_to_num(np.maximum(trained[0] - found[0], found[1] - trained[1])).clip(min=0)
    return {f"beyond_range_units_dim_{dimension}": float(far) for dimension, far in enumerate(beyond)}


def _extent(parts: Iterable[NDArray[Any]]) -> Floats:
    """[2, D]: the least and the greatest of all rows, or NaN."""
    columns = np.ascontiguousarray(np.concatenate(list(parts)).T)
    return np.array([np.fmin.reduce(columns, axis=1), np.fmax.reduce(columns, axis=1)], np.float64)


def _moves_from_state(episodes: Episodes, chunk: int | None, angles: list[int]) -> Floats:
    assert episodes.state is not None
    values, lengths = episodes.values, lengths_of(episodes.ends)
    state = to_width(episodes.state, values.shape[1])
    if angles:  # they are made continuous, and the state takes the turn of its step's action
        values, state = values.astype(np.float64), state.astype(np.float64)
        values[1:, angles] -= TURN * np.nan_to_num(np.rint(np.diff(values[:, angles], axis=0) / TURN)).cumsum(axis=0)
        state[:, angles] += TURN * np.rint((values[:, angles] - state[:, angles]) / TURN)
    steps, last = np.arange(len(state)), np.repeat(episodes.ends - 1, lengths)
    reach, moves = min(chunk or limits.MAX_STEPS, int(lengths.max())), []
    for extreme in (np.fmin, np.fmax):
        ahead, span = values, 1  # the extreme of the next `span` steps
        while step := min(span, reach - span):
            ahead, span = extreme(ahead, ahead.take(np.minimum(steps + step, last), axis=0)), span + step
        with np.errstate(over="ignore"):
            moves.append(np.subtract(ahead, state, dtype=np.float64))
    return _extent(moves)
