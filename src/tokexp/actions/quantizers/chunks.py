"""Episodes cut into the pieces that are coded alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokexp import limits
from tokexp.actions.corpus import Cells, Episodes, to_width
from tokexp.actions.options import StepData
from tokexp.actions.quantizers.dimensions import NO_CONTEXT, PAST_ACTIONS
from tokexp.corpus import Ends, ends_of, lengths_of, starts_of
from tokexp.errors import InputError

Floats = NDArray[np.float64]
CONTEXT_STEPS = 2  # as many as a difference of order 2 looks back
_BLOCK_VALUES = 2**18


@dataclass(frozen=True)
class Chunks:
    """Chunks, or whole episodes, back to back. Absent dimensions are NaN."""

    values: Floats  # [rows, D]
    ends: Ends
    context: Floats  # [chunks, CONTEXT_STEPS, D]
    steps: NDArray[np.int64]  # of each chunk, without its padding

    @property
    def active(self) -> NDArray[np.bool_]:
        return np.asarray(~np.isnan(self.values[starts_of(self.ends)]))

    def where(self, keep: NDArray[np.bool_]) -> "Chunks":
        lengths = lengths_of(self.ends)
        return Chunks(self.values[keep.repeat(lengths)], ends_of(lengths[keep]), self.context[keep], self.steps[keep])


def places_in(ends: Ends) -> NDArray[np.int64]:
    """For each row, its index within its sequence."""
    return np.arange(ends[-1] if len(ends) else 0) - np.repeat(starts_of(ends), lengths_of(ends))


@dataclass(frozen=True)
class Cuts:
    """Where each chunk lies among the steps of a corpus."""

    first: NDArray[np.int64]
    length: NDArray[np.int64]  # padding included
    episode_start: NDArray[np.int64]
    episode_end: NDArray[np.int64]

    @staticmethod
    def of(ends: Ends, chunk: int | None, stride: int | None = None) -> "Cuts":
        """Chunks start every `stride` steps, until one reaches the end of its episode."""
        starts, lengths = starts_of(ends), lengths_of(ends)
        if chunk is None:
            return Cuts(starts, lengths, starts, ends)
        stride = min(stride or chunk, limits.MAX_STEPS)
        counts = np.minimum(1 - np.minimum(chunk - lengths, 0) // stride, -(-lengths // stride))
        starts = np.repeat(starts, counts)
        first = starts + places_in(ends_of(counts)) * stride
        return Cuts(first, np.full(len(first), chunk), starts, np.repeat(ends, counts))

    @property
    def steps(self) -> NDArray[np.int64]:
        return np.asarray(np.minimum(self.length, self.episode_end - self.first))

    def rows(self) -> NDArray[np.int64]:
        """A short chunk repeats its last step."""
        unpadded = np.repeat(self.first, self.length) + places_in(ends_of(self.length))
        return np.asarray(np.minimum(unpadded, np.repeat(self.episode_end - 1, self.length)))

    def context_rows(self) -> NDArray[np.int64]:
        return np.asarray(np.maximum(self.first[:, None] + np.arange(-CONTEXT_STEPS, 0), self.episode_start[:, None]))

    def blocks(self, width: int) -> Iterator["Cuts"]:
        """Groups of chunks whose working copies stay small."""
        block_of = starts_of(ends_of(self.length)) * width // _BLOCK_VALUES
        for part in np.split(np.arange(len(block_of)), np.flatnonzero(np.diff(block_of)) + 1):
            yield Cuts(self.first[part], self.length[part], self.episode_start[part], self.episode_end[part])

    def require_memory(self, bytes_per_step: int) -> None:
        needed = int(self.length.sum()) * bytes_per_step
        limits.require_memory(needed, "Cutting the episodes", "Raise data.stride, lower data.chunk or use less data.")


def cut(
    episodes: Episodes, start: Floats, chunk: int | None, stride: int | None = None, context: str = PAST_ACTIONS
) -> Iterator[Chunks]:
    """The chunks, a block at a time."""
    for cuts in Cuts.of(episodes.ends, chunk, stride).blocks(len(start)):
        yield chunks_at(episodes, cuts, start, chunk, context)


def chunks_at(episodes: Episodes, cuts: Cuts, start: Floats, chunk: int | None, context: str) -> Chunks:
    """The point `start` stands in where they have no context."""
    if (found := contexts_at(episodes, cuts, chunk, context)) is None:
        found = start
    values = episodes.values[cuts.rows()].astype(np.float64, copy=False)
    shape = len(cuts.first), CONTEXT_STEPS, len(start)
    return Chunks(values, ends_of(cuts.length), np.broadcast_to(found, shape), cuts.steps)


def contexts_at(episodes: Episodes, cuts: Cuts, chunk: int | None, context: str) -> Floats | None:
    """[chunks, steps, D], as data.context has it: the actions before each, or the state at its first step."""
    if context == PAST_ACTIONS:
        return None if chunk is None else episodes.values[cuts.context_rows()].astype(np.float64, copy=False)
    if context == NO_CONTEXT:
        return None
    assert episodes.state is not None
    return to_width(episodes.state[cuts.first], episodes.values.shape[1]).astype(np.float64)[:, None]


def require_state(episodes: Episodes, context: str, is_absolute: NDArray[np.bool_]) -> None:
    if episodes.state is None:
        raise InputError(
            f"data.context={context}, and the data holds no state. To tokexp.train, pass context=[an array of states "
            'for each episode]; or choose "actions" or "none".'
        )
    firsts = to_width(episodes.state[starts_of(episodes.ends)], len(is_absolute))
    if (lacking := np.flatnonzero((np.isnan(firsts) & episodes.active).any(axis=0) & ~is_absolute)).size:
        listed = ",".join(map(str, np.union1d(lacking, np.flatnonzero(is_absolute))))
        raise InputError(
            f"data.context={context} has no value for dimension {lacking[0]} of the actions. Column d of the state "
            f"belongs to dimension d. Choose another array, or set 'data.absolute=[{listed}]'."
        )


def chunk_cells(cells: Cells, data: StepData, training: bool) -> Cells:
    """Training chunks start every data.stride steps; others do not overlap."""
    if data.chunk is None:
        return cells
    cuts = Cuts.of(cells.ends, data.chunk, data.stride if training else None)
    cuts.require_memory(len(cells.bins) * cells.values.itemsize + 32)
    return Cells(cells.values[cuts.rows()], ends_of(cuts.length), cells.bins)
