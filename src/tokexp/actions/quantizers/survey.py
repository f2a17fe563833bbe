"""What the training episodes say of each dimension: its unit, its usual value, its range and its kind."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokexp import limits
from tokexp.actions.corpus import Episodes
from tokexp.actions.options import ActionData, QuantizerOptions
from tokexp.actions.quantizers.chunks import Floats, require_state
from tokexp.actions.quantizers.dimensions import NO_CONTEXT, TURN
from tokexp.actions.quantizers.ranges import move_range
from tokexp.actions.readers.selection import index_of
from tokexp.corpus import starts_of
from tokexp.errors import InputError
from tokexp.parallel import map_blocks

_SINGLE, _DOUBLE = float(np.finfo(np.float32).eps), float(np.finfo(np.float64).eps)
_MOST_ROUNDING = 1e-3  # a wider spread is motion, however large the values are
_MOST_COPIES = 8  # of a dimension's values, at a time
TURN_SLACK = 0.01  # π is often stored as 3.14 or 3.15


def _present(column: NDArray[Any]) -> NDArray[Any]:
    """A copy of a dimension's values; one that is always absent gives one zero."""
    column = column.copy()
    if np.isnan(column.min()):
        column = column[~np.isnan(column)]
    return column if len(column) else np.zeros(1)


@dataclass(frozen=True)
class Spread:
    """[D] each. The percentiles are of half the values: halving is exact, and keeps the widest range finite."""

    low: Floats
    half_q01: Floats
    half_q99: Floats
    high: Floats

    @staticmethod
    def of(episodes: Episodes, threads: int = 1) -> "Spread":
        columns = map_blocks(_spread_of, list(episodes.values.T), min(threads, _MOST_COPIES), "measuring the ranges")
        return Spread(*np.array(list(columns), np.float64).T)


def _spread_of(column: NDArray[Any]) -> list[float]:
    """As numpy's quantiles, which would take several times as long."""
    values = _present(column)
    percentiles = []
    for share in (0.01, 0.99):
        place = (len(values) - 1) * share
        values.partition(below := int(place))
        above = values[below + 1 :].min() if below + 1 < len(values) else values[below]
        percentiles.append(np.quantile(np.array([values[below], above], np.float64) / 2, place - below))
    return [values.min(), *percentiles, values[below:].max()]


def units_of(episodes: Episodes, spread: Spread) -> Floats:
    """max((q99 - q01) / 2, (max - min) / 20) of each dimension, or 1 where it is constant but for rounding."""
    low, high = spread.low / 2, spread.high / 2
    unit = np.maximum(spread.half_q99 - spread.half_q01, (high - low) / 10)
    largest = 2 * float(np.maximum(-low, high).max())
    for dimension in np.flatnonzero((unit > 0) & (high - low < _MOST_ROUNDING / 2)):
        if _is_rounding(_present(episodes.values[:, dimension]).astype(np.float64), largest):
            unit[dimension] = 0
    return np.where(unit > 0, unit, 1.0)


def _is_rounding(values: Floats, largest: float) -> bool:
    """Noise around zero is what is left of larger numbers, for which the `largest` of any dimension stands."""
    spread, size = np.ptp(values), np.abs(values).max()
    source = max(size, min(largest, 1))
    if spread <= 64 * _DOUBLE * source:
        return True
    if spread <= 4 * _SINGLE * size and len(np.unique(values)) <= 9:  # neighbours in float32, also by way of a CSV
        return True
    # At single precision a real motion in tiny units could be this small too, but it would be smooth.
    return bool(spread <= 16 * _SINGLE * source and np.abs(np.diff(values)).mean() > values.std() / 2)


def start_of(episodes: Episodes, spread: Spread, is_absolute: NDArray[np.bool_], *, as_in_fast: bool) -> Floats:
    """The usual starting pose. In a dimension with no context it is the usual value, or FAST's middle of the range."""
    start = np.array([_median(firsts) for firsts in episodes.values[starts_of(episodes.ends)].T])
    for one in np.flatnonzero(is_absolute):
        start[one] = spread.half_q01[one] + spread.half_q99[one] if as_in_fast else _median(episodes.values[:, one])
    return start


def _median(column: NDArray[Any]) -> float:
    """The lower of two."""
    values = _present(column)
    values.partition(middle := (len(values) - 1) // 2)
    return float(values[middle])


def describe(
    episodes: Episodes, spread: Spread, data: ActionData, options: QuantizerOptions, bound: Floats | None
) -> dict[str, Any]:
    """The arguments of `Dimensions`. Only a discrete dimension can be exact, so a bound of 0 declares one."""
    exact = [] if bound is None else np.flatnonzero(bound == 0).tolist()
    discrete = _indices("quantizer.discrete", [*options.discrete, *exact], episodes)
    angles = _indices("quantizer.angles", options.angles, episodes)
    if both := set(discrete) & set(angles):
        raise InputError(f"Dimension {min(both)} is both discrete and in quantizer.angles. Make it one of the two.")
    listed = _indices("data.absolute", data.absolute, episodes)
    absolute = np.isin(np.arange(episodes.values.shape[1]), listed) | (data.context == NO_CONTEXT)
    extent, moves = np.array([spread.low, spread.high]), None
    if data.takes_state:
        require_state(episodes, data.context, absolute)
        moves = np.where(absolute, extent, np.nan_to_num(move_range(episodes, data.chunk, angles)))
    return {
        "context": data.context,
        "absolute": np.flatnonzero(absolute).tolist(),
        "discrete": [[one, _own_values(episodes, one)] for one in discrete],
        "angles": [[one, _turn_start(one, *extent[:, one].tolist())] for one in angles],
        "range": extent.tolist(),
        "move_range": None if moves is None else moves.tolist(),
    }


def _indices(key: str, dimensions: Sequence[int | str], episodes: Episodes) -> list[int]:
    return sorted({index_of(one, key, "the data", episodes.values.shape[1], episodes.names) for one in dimensions})


def distinct_values(episodes: Episodes, dimension: int, most: int) -> Floats | None:
    """None if there are more."""
    own = np.empty(0)
    for batch in episodes.batches():
        column = batch.values[:, dimension]
        own = np.union1d(own, column[~np.isnan(column)])
        if len(own) > most:
            return None
    return own


def _own_values(episodes: Episodes, dimension: int) -> list[float]:
    if (own := distinct_values(episodes, dimension, limits.MAX_DISCRETE_VALUES)) is None:
        raise InputError(
            f"Dimension {dimension} takes more than {limits.MAX_DISCRETE_VALUES} values, so it cannot be discrete or "
            "exact. Leave it out of quantizer.discrete, and give it a quantizer.max_error above 0."
        )
    values: list[float] = own.tolist()
    return values or [0.0]


def _turn_start(dimension: int, low: float, high: float) -> float:
    if high - low > TURN + 2 * TURN_SLACK:
        raise InputError(
            f"Dimension {dimension} runs from {low:g} to {high:g}, which is more than 2π, so it does not wrap. "
            "Convert degrees to radians, or leave it out of quantizer.angles."
        )
    usual = (start for start in (-np.pi, 0.0) if start - TURN_SLACK <= low and high <= start + TURN + TURN_SLACK)
    return next(usual, (low + high - TURN) / 2)
