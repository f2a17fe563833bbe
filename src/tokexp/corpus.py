"""What tokenizers read and write. Sequences lie back to back: item i runs from ends[i - 1] to ends[i]."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tokexp.errors import InputError

ABSENT = -1
Ends = NDArray[np.int64]


def ends_of(lengths: Sequence[int] | NDArray[np.integer[Any]]) -> Ends:
    return np.cumsum(lengths, dtype=np.int64)


def lengths_of(ends: Ends) -> NDArray[np.int64]:
    return np.diff(ends, prepend=0)


def starts_of(ends: Ends) -> NDArray[np.int64]:
    return ends - lengths_of(ends)


def pieces(values: NDArray[Any], ends: Ends) -> list[NDArray[Any]]:
    return [values[start:end] for start, end in pairwise([0, *ends.tolist()])]


@dataclass(frozen=True)
class Episodes:
    """Real-valued actions. A dimension that is NaN through a whole episode is absent; all else is finite."""

    values: NDArray[np.floating[Any]]  # [steps, D]
    ends: Ends
    names: tuple[str, ...] | None = None  # of the dimensions

    def __len__(self) -> int:
        return len(self.ends)

    @property
    def active(self) -> NDArray[np.bool_]:
        """[episodes, D]"""
        return np.asarray(~np.isnan(self.values[starts_of(self.ends)]))


@dataclass(frozen=True)
class Cells:
    """Quantized actions: 0 <= value < bins[d], or ABSENT through a whole episode."""

    values: NDArray[np.signedinteger[Any]]  # [steps, D]
    ends: Ends
    bins: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.ends)

    @property
    def active(self) -> NDArray[np.bool_]:
        """[episodes, D]"""
        return np.asarray(self.values[starts_of(self.ends)] != ABSENT)


@dataclass(frozen=True)
class TextBlock:
    """Whole documents of valid UTF-8."""

    data: bytes
    ends: Ends


@dataclass(frozen=True)
class Documents:
    """Text that need not fit in memory: each call of `blocks` reads it afresh, in the same order."""

    blocks: Callable[[], Iterator[TextBlock]]


Corpus = Episodes | Cells | Documents


@dataclass(frozen=True)
class Split:
    train: Corpus
    test: Corpus | None


@dataclass(frozen=True)
class IdSequences:
    ids: NDArray[np.int32]
    ends: Ends

    def __len__(self) -> int:
        return len(self.ends)

    @classmethod
    def from_lists(cls, batch: Sequence[Any]) -> Self:
        """Check and pack a caller's sequences. Whether an id is in the vocabulary is the decoder's to say."""
        arrays = [_id_array(ids, index) for index, ids in enumerate(batch)]
        return cls(np.concatenate([np.empty(0, np.int32), *arrays]), ends_of([len(array) for array in arrays]))

    def to_lists(self) -> list[list[int]]:
        return [piece.tolist() for piece in pieces(self.ids, self.ends)]


def _id_array(ids: Any, index: int) -> NDArray[np.int32]:
    try:
        array = np.asarray(ids)
    except ValueError:
        array = np.asarray(None)
    if array.ndim != 1 or (array.size and array.dtype.kind not in "iu"):
        raise InputError(f"Sequence {index} is not a flat list of integer ids. Pass what encode returned.")
    narrow = array.astype(np.int32)
    if (changed := np.flatnonzero(narrow != array)).size:
        raise InputError(f"Sequence {index}, position {changed[0]}: id {array[changed[0]]} is not in the vocabulary.")
    return narrow
