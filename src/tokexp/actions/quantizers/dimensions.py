"""What a lab says of its dimensions, applied around any transform. It imports numpy alone.

Inward, absolute dimensions lose their context, discrete values become their ranks, and angles become continuous.
Outward, ranks become values again and angles wrap.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

_Floats = NDArray[np.float64]
TURN = 2 * np.pi
PAST_ACTIONS, NO_CONTEXT = "actions", "none"


class Dimensions:
    """Built from what JSON holds. Arguments that do not fit raise ValueError or TypeError."""

    def __init__(
        self,
        start: _Floats,
        context: str = PAST_ACTIONS,
        absolute: Sequence[int] = (),
        discrete: Sequence[tuple[int, Sequence[float]]] = (),
        angles: Sequence[tuple[int, float]] = (),
        range: Any = None,
        move_range: Any = None,
    ) -> None:
        """`discrete` pairs a dimension with its values, and `angles` with the lower end of its turn."""
        width = len(start)
        self.start, self.context = start, str(context)
        self.absolute = _mask(absolute, width) | (context == NO_CONTEXT)
        self.is_discrete = _mask([dimension for dimension, _ in discrete], width)
        self.discrete = {dimension: _finite(values, (max(len(values), 1),)) for dimension, values in discrete}
        self.is_angle = _mask([dimension for dimension, _ in angles], width)
        self._lows = _finite([low for _, low in sorted(angles)], (len(angles),))
        # [2, D], the least and the greatest in training: of an action, and of an action less a state as its context.
        self.range = None if range is None else _finite(range, (2, width))
        self.move_range = None if move_range is None else _finite(move_range, (2, width))
        self.changes_values = bool(discrete or angles)
        self.is_plain = context == PAST_ACTIONS and not (absolute or self.changes_values)

    @property
    def takes_state(self) -> bool:
        return self.context not in (PAST_ACTIONS, NO_CONTEXT)

    def inward_context(self, context: _Floats) -> _Floats:
        """[chunks, steps, D]. Of a state, only the last counts."""
        if self.is_plain:
            return context
        if self.takes_state:
            context = context[:, -1:].repeat(context.shape[1], axis=1)
        context = self.ranked(np.where(self.absolute, self.start, context))
        if len(self._lows):
            angles = context[..., self.is_angle]
            last = self._wrapped(angles[:, -1:])
            context[..., self.is_angle] = last + _shortest(angles - last)
        return context

    def inward(self, values: _Floats, ends: NDArray[np.int64], context: _Floats | None) -> _Floats:
        """[rows, D]. Angles go on from the inward context, by the shortest way. With none, they keep their turn."""
        if not self.changes_values:
            return values
        values = self.ranked(values)
        angles = self._wrapped(values[:, self.is_angle])
        if context is not None and len(self._lows):
            lengths = np.diff(ends, prepend=0)
            before = np.roll(angles, 1, axis=0)
            before[ends - lengths] = context[:, -1, self.is_angle]
            turns = np.nan_to_num(np.rint((before - angles) / TURN))
            total = turns.cumsum(axis=0)
            angles += TURN * (total - np.repeat((total - turns)[ends - lengths], lengths, axis=0))
        values[:, self.is_angle] = angles
        return values

    def outward(self, values: _Floats) -> _Floats:
        """[rows, D], changed in place."""
        for dimension, own in self.discrete.items():
            ranks = np.fmin(np.fmax(np.rint(values[:, dimension]), 0), len(own) - 1)
            values[:, dimension] = own[ranks.astype(np.intp)]
        if len(self._lows):
            values[:, self.is_angle] = self._wrapped(values[:, self.is_angle])
        return values

    def ranked(self, values: _Floats) -> _Floats:
        """A copy of [..., D], with the rank of the nearest own value in each discrete dimension."""
        values = values.copy()
        for dimension, own in self.discrete.items():
            column = values[..., dimension]
            ranks = np.searchsorted(own[:-1] / 2 + own[1:] / 2, column)
            values[..., dimension] = np.where(np.isnan(column), np.nan, ranks)
        return values

    def difference(self, values: _Floats, others: _Floats) -> _Floats:
        """[..., D]. Between angles it is the shortest way round."""
        difference = values - others
        if len(self._lows):
            angles, from_angles = (self._wrapped(one[..., self.is_angle]) for one in (values, others))
            difference[..., self.is_angle] = _shortest(angles - from_angles)
        return difference

    def within_range(self, values: _Floats) -> _Floats:
        """The nearest values in `range`, which must be known. NaN stays."""
        assert self.range is not None
        low, high = self.range
        if len(self._lows):
            values, middle = values.copy(), (low + high)[self.is_angle] / 2
            angles = values[..., self.is_angle]
            values[..., self.is_angle] = angles - TURN * np.rint((angles - middle) / TURN)
        return np.asarray(np.clip(values, low, high))

    def _wrapped(self, angles: _Floats) -> _Floats:
        is_outside = (angles < self._lows) | (angles > self._lows + TURN)
        with np.errstate(invalid="ignore"):
            return np.where(is_outside, (angles - self._lows) % TURN + self._lows, angles)


def _shortest(angles: _Floats) -> _Floats:
    return np.asarray(angles - TURN * np.rint(angles / TURN))


def _mask(dimensions: Sequence[int], width: int) -> NDArray[np.bool_]:
    if len(set(dimensions)) < len(dimensions) or not all(type(one) is int and 0 <= one < width for one in dimensions):
        raise ValueError(f"it lists the dimensions {dimensions}")
    return np.isin(np.arange(width), dimensions)


def _finite(values: Any, shape: tuple[int, ...]) -> _Floats:
    array = np.array(values, np.float64)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError("what it holds of a dimension has the wrong shape, or is not finite")
    return array
