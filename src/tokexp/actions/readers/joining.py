"""One checked corpus from several recordings. A recording lacks the dimensions that only others have."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from tokexp import limits
from tokexp.actions.corpus import ABSENT, Cells, Episodes
from tokexp.actions.readers.recording import Recording, check_actions, check_cells
from tokexp.corpus import Ends, ends_of, lengths_of
from tokexp.errors import InputError

logger = logging.getLogger(__name__)


def join_actions(recordings: Sequence[Recording]) -> Episodes:
    """Dimensions go by name where the widest recording has all the names, and else by position."""
    for recording in recordings:
        check_actions(recording)
    widest = max(recordings, key=lambda recording: recording.width)
    columns = _columns_by_name(recordings, widest)
    names = widest.names
    if columns is None:
        columns = [list(range(recording.width)) for recording in recordings]
        if len({recording.names for recording in recordings if recording.names}) > 1:
            names = None
        if other := next((one for one in recordings if _differ(one, widest)), None):
            logger.warning(
                f"{other.place} ({other.width} dimensions) and {widest.place} ({widest.width}) differ in their "
                "dimensions. They are matched by position and share one scale; missing ones are absent."
            )
    # float32 where it holds every value exactly
    dtype = np.result_type(np.float32, *{recording.values.dtype for recording in recordings})
    values = _stack(recordings, columns, np.nan, np.float32 if dtype.itemsize == 4 else np.float64)
    return Episodes(values, _ends(recordings), names)


def join_cells(parts: Sequence[tuple[Recording, NDArray[np.int64]]]) -> Cells:
    """Dimensions go by position, and each gets the most bins that any recording gives it."""
    recordings = [recording for recording, _ in parts]
    bins = np.zeros(max(recording.width for recording in recordings), np.int64)
    for recording, own in parts:
        check_cells(recording, own)
        bins[: len(own)] = np.maximum(bins[: len(own)], own)
    if other := next((recording for recording, own in parts if not np.array_equal(own, bins)), None):
        logger.warning(
            f"{other.place} has fewer dimensions or bins than the files beside it. Dimensions are matched by "
            "position and get their largest number of bins; missing ones are absent."
        )
    columns = [list(range(recording.width)) for recording in recordings]
    narrowest = np.min_scalar_type(-int(bins.max()))
    return Cells(_stack(recordings, columns, ABSENT, narrowest), _ends(recordings), bins)


def _differ(one: Recording, other: Recording) -> bool:
    return one.width != other.width or bool(one.names and other.names and one.names != other.names)


def _columns_by_name(recordings: Sequence[Recording], widest: Recording) -> list[list[int]] | None:
    position = {name.casefold(): index for index, name in enumerate(widest.names or ())}
    columns = []
    for recording in recordings:
        own = [position.get(name.casefold(), -1) for name in recording.names or ()]
        if -1 in own or len(set(own)) != recording.width:
            return None
        columns.append(own)
    return columns


def _ends(recordings: Sequence[Recording]) -> Ends:
    return ends_of(np.concatenate([lengths_of(recording.ends) for recording in recordings]))


def _stack(recordings: Sequence[Recording], columns: list[list[int]], absent: float, dtype: DTypeLike) -> NDArray[Any]:
    if len(recordings) == 1:
        return np.ascontiguousarray(recordings[0].values, dtype)
    steps, width = sum(len(recording.values) for recording in recordings), max(map(len, columns))
    if steps > limits.MAX_STEPS:
        raise InputError(f"The data has {steps:,} steps; the limit is {limits.MAX_STEPS:,}. Use fewer files.")
    limits.require_memory(steps * width * np.dtype(dtype).itemsize, "Joining the files", "Use fewer files.")
    values = np.full((steps, width), absent, dtype)
    start = 0
    for recording, own in zip(recordings, columns, strict=True):
        values[start : start + len(recording.values), own] = recording.values
        start += len(recording.values)
    return values
