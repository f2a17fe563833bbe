"""What tokenizers read and write. Sequences lie back to back: item i runs from ends[i - 1] to ends[i]."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tokexp.errors import InputError

ABSENT = -1
Ends = NDArray[np.int64]


def ends_of(lengths: Sequence[int] | NDArray[np.integer[Any]]) -> Ends:
    return np.asarray(lengths, np.int64).cumsum()


def lengths_of(ends: Ends) -> NDArray[np.int64]:
    """Several times quicker than np.diff on the few ends of one call of encode."""
    lengths = ends.astype(np.int64)
    lengths[1:] -= ends[:-1]
    return lengths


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


def utf8(text: object, index: int) -> bytes:
    """The bytes of a caller's document."""
    if not isinstance(text, str):
        raise InputError(f"Document {index} is {type(text).__name__}, not text. Pass a str.")
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise InputError(
            f"Document {index}, character {error.start}: U+{ord(text[error.start]):04X} is a lone surrogate, "
            "which is not text. Remove it, or decode the source strictly as UTF-8."
        ) from None


@dataclass(frozen=True)
class TextBlock:
    """Documents of valid UTF-8. In an open block the last one goes on as the first of the next block."""

    data: bytes
    ends: Ends
    is_open: bool = False

    @classmethod
    def of(cls, documents: Sequence[bytes]) -> Self:
        return cls(b"".join(documents), ends_of(list(map(len, documents))))

    @classmethod
    def pack(cls, documents: Iterable[bytes], block_bytes: int) -> Iterator[Self]:
        """Whole documents, in blocks that just reach this size."""
        batch: list[bytes] = []
        size = 0
        for document in documents:
            batch.append(document)
            size += len(document) + 8  # with its end
            if size >= block_bytes:
                yield cls.of(batch)
                batch, size = [], 0
        if batch:
            yield cls.of(batch)

    def documents(self) -> list[bytes]:
        return [self.data[start:end] for start, end in pairwise([0, *self.ends.tolist()])]


@dataclass(frozen=True)
class Documents:
    """Text that need not fit in memory: each call of `parts` or `blocks` reads it afresh, in the same order."""

    parts: Callable[[], Iterator[TextBlock]]  # may cut a long document between any two characters

    def blocks(self, last_cut: Callable[[bytes, int], int] = lambda data, start: start) -> Iterator[TextBlock]:
        """Whole documents, unless `last_cut(data, start)` names a place after `start` to cut the text from there on."""
        held: list[bytes] = []  # the start of a document that no block has taken yet
        for part in self.parts():
            ends, is_open = part.ends, False
            if part.is_open:
                start = int(ends[-2]) if len(ends) > 1 else 0
                cut = last_cut(part.data, start)
                is_open = cut > start
                ends = np.append(ends[:-1], cut) if is_open else ends[:-1]
            taken = int(ends[-1]) if len(ends) else 0
            if len(ends):
                data = b"".join([*held, memoryview(part.data)[:taken]]) if held or part.is_open else part.data
                held = []
                yield TextBlock(data, ends + (len(data) - taken), is_open)
            if part.is_open:
                held.append(part.data[taken:])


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
        if len(arrays) == 1:  # a policy decodes one chunk at a time, where each numpy call counts
            return cls(arrays[0], np.array([len(arrays[0])], np.int64))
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
    if (changed := (narrow != array).nonzero()[0]).size:
        raise InputError(f"Sequence {index}, position {changed[0]}: id {array[changed[0]]} is not in the vocabulary.")
    return narrow
