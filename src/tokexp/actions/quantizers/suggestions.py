"""Warns where the data looks unlike what the settings say of it. It changes nothing."""

import logging

import numpy as np
from numpy.typing import NDArray

from tokexp.actions.corpus import Episodes, to_width
from tokexp.actions.quantizers.chunks import Floats
from tokexp.actions.quantizers.dimensions import TURN, Dimensions
from tokexp.actions.quantizers.survey import TURN_SLACK, distinct_values

log = logging.getLogger(__name__)

_FEW_VALUES = 4
_LEAST_STEPS = 200  # fewer prove nothing about a dimension
_SAMPLE_STEPS = 1000
_STILL = 1e-3  # in normalised units


def suggest_settings(episodes: Episodes, dimensions: Dimensions, unit: Floats) -> None:
    if len(episodes.values) < _LEAST_STEPS:
        return
    assert dimensions.range is not None
    low, high = dimensions.range
    is_moving, every = high - _STILL * unit > low, max(len(episodes.values) // _SAMPLE_STEPS, 1)
    undeclared = np.flatnonzero(is_moving & ~dimensions.is_discrete & ~dimensions.is_angle).tolist()
    sample = episodes.values[::every]
    likely = (one for one in undeclared if len(np.unique(sample[:, one])) <= _FEW_VALUES + 1)  # NaN is one more
    discrete = [one for one in likely if distinct_values(episodes, one, _FEW_VALUES) is not None]
    advice = "only a few values, and may decode to others between them. To prevent that"
    _suggest(discrete, "take", advice, "quantizer.discrete", dimensions.is_discrete)
    spans_turn = (low + 0.9 * TURN < high) & (high <= low + TURN + 2 * TURN_SLACK)
    angles = [one for one in undeclared if spans_turn[one] and one not in discrete and _wraps(episodes, one)]
    advice = "by about 2π from one step to the next. If that is an angle that wraps"
    _suggest(angles, "jump", advice, "quantizer.angles", dimensions.is_angle)
    if dimensions.takes_state:
        assert episodes.state is not None
        state = to_width(episodes.state[::every], len(unit))
        with np.errstate(over="ignore"):
            misses = [np.abs(dimensions.difference(sample.astype(float), one)) for one in (state, dimensions.start)]
            is_far = np.nansum(misses[0], axis=0) > np.nansum(misses[1], axis=0)
        advice = f"further from the same column of {dimensions.context} than from a constant. To ignore the state there"
        far = np.flatnonzero(is_far & is_moving & ~dimensions.absolute).tolist()
        _suggest(far, "lie", advice, "data.absolute", dimensions.absolute)


def _wraps(episodes: Episodes, dimension: int) -> bool:
    """Whether it goes a whole turn in one step more often than about half of one."""
    lead = 0
    for batch in episodes.batches():
        moves = np.abs(np.delete(np.diff(batch.values[:, dimension]), batch.ends[:-1] - 1))
        lead += int(np.count_nonzero(moves > 0.9 * TURN) - np.count_nonzero(np.abs(moves - np.pi) < np.pi / 2))
    return lead > 0


def _suggest(found: list[int], verb: str, advice: str, key: str, is_declared: NDArray[np.bool_]) -> None:
    if found:
        listed = ", ".join(map(str, found))
        subject = f"Dimensions {listed} {verb}" if len(found) > 1 else f"Dimension {listed} {verb}s"
        value = ",".join(map(str, np.union1d(found, np.flatnonzero(is_declared))))
        log.warning("%s %s, set '%s=[%s]'.", subject, advice, key, value)
