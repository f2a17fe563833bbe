"""Where the episodes end in a file of named arrays."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokexp.actions.readers.columns import marks_episodes
from tokexp.actions.readers.keys import listing
from tokexp.actions.readers.recording import Recording, from_array
from tokexp.errors import InputError

ENDS = "episode_ends"


def is_ends(key: str) -> bool:
    return _leaf(key) == ENDS


def with_ends(key: str, keys: Collection[str], read: Callable[[str], NDArray[Any]], place: str) -> Recording:
    """The array `key`, cut by the file's episode_ends. Episodes marked in another way must not run together."""
    values, ends = read(key), [other for other in keys if is_ends(other)]
    if len(ends) > 1:
        raise InputError(f"{place} has several lists of episode ends: {listing(ends)}. Keep one.")
    if ends:
        return from_array(values, place, read(ends[0]))
    recording = from_array(values, place)
    for other in keys:
        if other != key and marks_episodes(_leaf(other)) and _disagrees(other, read(other), values):
            raise InputError(
                f"{place} has {other} but no {ENDS}. Store the steps back to back as [N, D], without padding, "
                f"and the running total of the episodes' lengths as {ENDS}."
            )
    return recording


def _leaf(key: str) -> str:
    return key.rpartition("/")[2]


def _disagrees(key: str, marks: NDArray[Any], values: NDArray[Any]) -> bool:
    """Whether `marks` tells of other episodes than the shape of `values` does."""
    if marks.squeeze().ndim > 1 or (marks.dtype.kind == "f" and np.any(marks != np.round(marks))):
        return False  # an array named trajectory may hold poses
    if values.ndim == 3:
        return "len" in _leaf(key).casefold() and bool(np.any(marks != values.shape[1]))
    if marks.size != len(values):  # an entry for each episode
        return marks.size > 1
    return len(np.unique(marks.ravel()[1:-1])) > 1  # one episode may flag its first or last step
