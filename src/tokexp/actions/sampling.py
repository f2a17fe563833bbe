"""Sampling ids that decode: the mask of what may come next, and where ids lie in a language model's vocabulary."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from tokexp import limits
from tokexp._native import actions as native
from tokexp.actions.pretrained.cursors import ByteCursor, ByteCursors
from tokexp.arrays import as_array
from tokexp.corpus import IdSequences
from tokexp.errors import InputError

_CURSOR_BYTES = 1024


def check_steps(steps: Any) -> int:
    if isinstance(steps, bool) or not isinstance(steps, int | np.integer) or not 1 <= steps <= limits.MAX_STEPS:
        raise InputError(f"steps={steps!r} must be a whole number from 1 to {limits.MAX_STEPS:,}.")
    return int(steps)


def check_count(count: Any, vocab_size: int) -> int:
    if isinstance(count, bool) or not isinstance(count, int | np.integer) or count < 1:
        raise InputError(f"count={count!r} must be a whole number of sequences, 1 or more.")
    limits.require_memory(int(count) * (vocab_size + _CURSOR_BYTES), "This batch of cursors", "Lower count.")
    return int(count)


def _id_array(ids: Sequence[int] | NDArray[np.int64]) -> NDArray[np.int32]:
    return IdSequences.from_lists([ids]).ids


class Cursor:
    """A sequence being sampled. A call costs the same however long the sequence already is."""

    def __init__(self, state: native.Cursor | ByteCursor) -> None:
        self._state = state

    @property
    def done(self) -> bool:
        """Whether the asked steps are whole. Until then, some id is always allowed."""
        return self._state.is_done()

    @property
    def position(self) -> int:
        """The cells covered so far, from 0 to `size`: the place in the chunk, whatever the tokens' lengths were."""
        return self._state.position()

    @property
    def size(self) -> int:
        """The position of a whole sequence."""
        return self._state.size()

    def allowed(self) -> NDArray[np.bool_]:
        """A mask over the vocabulary."""
        return self._state.allowed()

    def push(self, token: int) -> None:
        """An id that is not allowed raises InputError and changes nothing."""
        self._state.extend(_id_array([token]))

    def extend(self, ids: Sequence[int]) -> Self:
        """All of the ids or, if one is not allowed, none."""
        state = self._state.copy()
        state.extend(_id_array(ids))
        self._state = state
        return self

    def copy(self) -> "Cursor":
        """For beam search, where sequences branch."""
        return Cursor(self._state.copy())


class Cursors:
    """Sequences being sampled side by side. Each member is a `Cursor`'s, with a row for each sequence."""

    def __init__(self, state: native.Cursors | ByteCursors) -> None:
        self._state = state

    @classmethod
    def of(cls, cursors: Iterable[Cursor]) -> Self:
        """Copies of these, as they stand."""
        states: list[Any] = [cursor._state for cursor in cursors]
        return cls(ByteCursor.join(states) if states and isinstance(states[0], ByteCursor) else native.Cursors(states))

    def __len__(self) -> int:
        return len(self.done)

    @property
    def done(self) -> NDArray[np.bool_]:
        return np.asarray(self.position == self.size)

    @property
    def position(self) -> NDArray[np.int64]:
        return self._state.positions()

    @property
    def size(self) -> NDArray[np.int64]:
        return self._state.sizes()

    def allowed(self) -> NDArray[np.bool_]:
        """[sequences, vocabulary]. The row of a whole sequence is all false."""
        return self._state.allowed()

    def best(self, scores: Any) -> NDArray[np.int64]:
        """For each sequence, the allowed id with the highest of `scores` [sequences, vocabulary], compared as float32.

        It is the argmax under `allowed()`, and far quicker.
        """
        array = np.ascontiguousarray(as_array(scores, "scores"), np.float32)
        if array.ndim != 2 or len(array) != len(self) or np.isnan(array).any():
            raise InputError(f"scores has the shape {array.shape}. Give a row for each of {len(self)}, with no NaN.")
        return self._state.best(array.ravel()).astype(np.int64)

    def push(self, ids: Sequence[int] | NDArray[np.int64]) -> None:
        """An id for each sequence; a whole one ignores it. If one is not allowed, nothing changes."""
        self._state.push(_id_array(ids))

    def mended(self, sequences: IdSequences, scores: NDArray[Any]) -> IdSequences:
        """The rest of each sequence, made whole. The cursors stay where they are.

        The allowed id with the highest of `scores` [vocabulary] stands in for one that is forbidden or missing.
        """
        return IdSequences(*self._state.mended(sequences.ids, sequences.ends, scores.astype(np.float32)))

    def select(self, indices: Sequence[int] | NDArray[np.int64]) -> "Cursors":
        """Copies of these sequences: the survivors of a beam search, or those that are not yet whole."""
        return Cursors(self._state.select(_id_array(indices).astype(np.int64)))


@dataclass(frozen=True)
class Placement:
    """Token i of a tokenizer is token `model_ids[i]` of a language model."""

    model_ids: NDArray[np.int64]
    model_vocab_size: int

    @classmethod
    def appended(cls, vocab_size: int, model_vocab_size: int) -> Self:
        """After the model's own tokens. Its embeddings must grow to the result's `model_vocab_size`."""
        return cls(model_vocab_size + np.arange(vocab_size), model_vocab_size + vocab_size)

    @classmethod
    def replacing(cls, vocab_size: int, model_vocab_size: int, keep: Iterable[int] = ()) -> Self:
        """Over the model's last tokens, which in a BPE vocabulary are its rarest, but for the ids in `keep`."""
        kept = _id_array(list(keep))
        if (outside := kept[(kept < 0) | (kept >= model_vocab_size)]).size:
            raise InputError(f"keep holds {outside[0]}. Give ids of the model, from 0 to {model_vocab_size - 1}.")
        free = np.setdiff1d(np.arange(model_vocab_size), kept)
        if len(free) < vocab_size:
            raise InputError(
                f"The model has {len(free)} ids to spare, and the tokenizer needs {vocab_size}. "
                "Use Placement.appended, or a smaller vocab_size."
            )
        return cls(free[len(free) - vocab_size :], model_vocab_size)

    @classmethod
    def descending(cls, vocab_size: int, model_vocab_size: int, skip: int = 0) -> Self:
        """Downward from below the model's last `skip` ids. pi0-FAST skips 128 of PaliGemma's."""
        if not 0 <= skip <= model_vocab_size - vocab_size:
            raise InputError(f"A model with {model_vocab_size} ids has no room for {vocab_size} below skip={skip}.")
        return cls(model_vocab_size - 1 - skip - np.arange(vocab_size), model_vocab_size)

    def __post_init__(self) -> None:
        ids = _id_array(self.model_ids).astype(np.int64)
        object.__setattr__(self, "model_ids", ids)  # it may have come as a list
        if not len(ids) or ids.min() < 0 or ids.max() >= self.model_vocab_size or len(np.unique(ids)) < len(ids):
            raise InputError(f"model_ids must be distinct ids from 0 to {self.model_vocab_size - 1}.")

    @cached_property
    def _order(self) -> NDArray[np.intp]:
        return self.model_ids.argsort()

    def own_ids(self, model_ids: NDArray[Any]) -> NDArray[np.intp]:
        """`from_model` for an array of any shape, with -1 for what is no action token."""
        places = self._order.take(np.searchsorted(self.model_ids, model_ids, sorter=self._order), mode="clip")
        return np.where(self.model_ids[places] == model_ids, places, -1)

    def to_model(self, ids: Sequence[int]) -> list[int]:
        array = _id_array(ids)
        if (bad := np.flatnonzero((array < 0) | (array >= len(self.model_ids)))).size:
            raise InputError(f"Position {bad[0]}: id {array[bad[0]]} is not in the tokenizer's vocabulary.")
        placed: list[int] = self.model_ids[array].tolist()
        return placed

    def from_model(self, model_ids: Sequence[int]) -> list[int]:
        array = _id_array(model_ids)
        places = self.own_ids(array)
        if (bad := np.flatnonzero(places < 0)).size:
            raise InputError(f"Position {bad[0]}: the model's id {array[bad[0]]} is no action token. Mask its logits.")
        ids: list[int] = places.tolist()
        return ids

    def mask(self, allowed: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """A mask over the tokenizer's vocabulary as one over the model's."""
        allowed = as_array(allowed, "The mask")
        if allowed.shape != self.model_ids.shape:
            raise InputError(
                f"The mask has shape {allowed.shape}, and the placement {len(self.model_ids)} tokens. "
                "Make the placement with this tokenizer's vocab_size, and pass one mask at a time."
            )
        wide = np.zeros(self.model_vocab_size, bool)
        wide[self.model_ids] = allowed
        return wide
