"""Episodes cut into the pieces that are coded alone."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokexp import limits
from tokexp.actions.corpus import Cells, Episodes
from tokexp.actions.options import StepData
from tokexp.corpus import Ends, ends_of, lengths_of, starts_of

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


def cut(episodes: Episodes, start: Floats, chunk: int | None, stride: int | None = None) -> Iterator[Chunks]:
    """The chunks with their contexts, a block at a time. Whole episodes have no context but the point `start`."""
    for cuts in Cuts.of(episodes.ends, chunk, stride).blocks(len(start)):
        if chunk is None:
            context = np.broadcast_to(start, (len(cuts.first), CONTEXT_STEPS, len(start)))
        else:
            context = episodes.values[cuts.context_rows()].astype(np.float64, copy=False)
        values = episodes.values[cuts.rows()].astype(np.float64, copy=False)
        yield Chunks(values, ends_of(cuts.length), context, cuts.steps)


def chunk_cells(cells: Cells, data: StepData, training: bool) -> Cells:
    """Training chunks start every data.stride steps; others do not overlap."""
    if data.chunk is None:
        return cells
    cuts = Cuts.of(cells.ends, data.chunk, data.stride if training else None)
    cuts.require_memory(len(cells.bins) * cells.values.itemsize + 32)
    return Cells(cells.values[cuts.rows()], ends_of(cuts.length), cells.bins)
