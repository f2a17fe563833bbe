"""Corpora from arrays in memory."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokexp.actions.corpus import Cells, Episodes
from tokexp.actions.readers.joining import join_actions, join_cells
from tokexp.actions.readers.recording import (
    Recording,
    as_array,
    check_actions,
    from_array,
    from_episodes,
    whole_numbers,
)
from tokexp.corpus import lengths_of
from tokexp.errors import InputError

_PLACE = "The data"


def episodes_from(arrays: Any) -> Episodes:
    """From a list of [T, D] arrays, or one array of [T, D] or [E, T, D]."""
    return join_actions([_recording(arrays)])


def batch_from(arrays: Sequence[Any]) -> Episodes:
    """An episode for each item, so that a list of steps cannot pass for a batch. It keeps no origins."""
    check_actions(recording := from_episodes(arrays, _PLACE))
    return Episodes(recording.values.astype(np.float64, copy=False), recording.ends)


def states_from(arrays: Any, episodes: Episodes) -> NDArray[Any]:
    """A row for each step, from an array for each episode, or from a row for each of equal chunks."""
    lengths = lengths_of(episodes.ends)
    try:
        states = episodes_from(arrays)
    except InputError as error:
        raise InputError(f"context: {error}") from error
    if np.array_equal(states.ends, episodes.ends):
        return states.values
    if len(states.values) == len(episodes) > 1 and len(set(lengths.tolist())) == 1:
        return states.values.repeat(lengths, axis=0)
    raise InputError(
        f"context has {len(states.values)} steps in {len(states)} episodes, and the actions {len(episodes.values)} in "
        f"{len(episodes)}. Give a state for each step, or for a list of chunks one for each chunk."
    )


def cells_from(arrays: Any, bins: Any) -> Cells:
    """Like `episodes_from`. `bins` is a count for each dimension, or one count for them all."""
    recording = _recording(arrays)
    given = as_array(bins, "bins")
    counts = np.full(recording.width, given) if given.ndim == 0 else given
    return join_cells([(recording, whole_numbers(counts, "bins", _PLACE))])


def _recording(arrays: Any) -> Recording:
    if hasattr(arrays, "__array__") and (array := as_array(arrays, _PLACE)).dtype != object:
        return from_array(array, _PLACE)
    try:
        items = list(arrays)
    except TypeError:
        raise InputError(f"{_PLACE} is a {type(arrays).__name__}. Give a list of [steps, dimensions] arrays.") from None
    is_list_of_steps = bool(items) and isinstance(items[0], list | tuple) and any(map(np.isscalar, items[0][:1]))
    return from_episodes([items] if is_list_of_steps else items, _PLACE)
