"""Picking sequences of ids for a model."""

import numpy as np
from numpy.typing import NDArray

from tokexp.corpus import Ends, IdSequences, ends_of, lengths_of, starts_of

_MOST_LOGITS = 2**22
_FEWEST_IDS = 256  # fewer would spend the time on reading the output layer


def take(sequences: IdSequences, rows: NDArray[np.int64]) -> IdSequences:
    starts = np.where(rows > 0, sequences.ends[rows - 1], 0)
    ends = ends_of(sequences.ends[rows] - starts)
    return IdSequences(sequences.ids[np.arange(ends[-1]) + np.repeat(starts - starts_of(ends), lengths_of(ends))], ends)


def runs_of(sizes: NDArray[np.int64], size: int) -> NDArray[np.int64]:
    """For each item, the number of its run, when neighbours are gathered into runs of about `size`."""
    return np.unique(starts_of(ends_of(sizes)) // size, return_inverse=True)[1]


def in_runs(rows: NDArray[np.int64], sizes: NDArray[np.int64], size: int) -> list[NDArray[np.int64]]:
    return np.split(rows, np.flatnonzero(np.diff(runs_of(sizes, size))) + 1)


def affordable(rows: NDArray[np.int64], lengths: NDArray[np.int64], vocab_size: int) -> list[NDArray[np.int64]]:
    """A batch in parts whose logits take little memory, however long the sequences or large the vocabulary."""
    return in_runs(rows, lengths, max(_MOST_LOGITS // max(vocab_size, 1024), _FEWEST_IDS))


def cuts_every(ends: Ends, stride: int, longest: int) -> NDArray[np.int64]:
    """The places, `stride` apart from its start, that cut each sequence which is longer than `longest`."""
    lengths = lengths_of(ends)
    counts = np.where(lengths > longest, (lengths - 1) // stride, 0)
    numbers = np.arange(counts.sum()) - np.repeat(starts_of(ends_of(counts)), counts) + 1
    return np.asarray(np.repeat(starts_of(ends), counts) + numbers * stride)
