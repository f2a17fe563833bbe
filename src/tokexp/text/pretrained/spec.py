"""What a pretrained tokenizer's file says, in one form for all formats."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from tokexp.bundle import Bundle
from tokexp.errors import InputError
from tokexp.text.normalizing import normalize
from tokexp.text.options import Normalizer
from tokexp.text.spelling import MAX_ID

EXTENSION_STAGE = "extension"  # its rules are learned on top of the file's
# Unicode's White_Space, which is what an added token strips. Python's own set is larger.
_WHITESPACE = "\t\n\v\f\r \x85\xa0\u1680\u2028\u2029\u202f\u205f\u3000" + "".join(map(chr, range(0x2000, 0x200B)))


class AddedToken(BaseModel):
    """A text that becomes one id wherever it occurs, before anything is split."""

    id: int = Field(ge=0, le=MAX_ID)
    content: str = Field(min_length=1)
    lstrip: bool = False  # it takes the whitespace before it too
    rstrip: bool = False
    normalized: bool = False  # these are looked for in what the others leave, once that is normalised
    special: bool = True  # decoding may skip it

    @property
    def starts_with_whitespace(self) -> bool:
        return self.content[0] in _WHITESPACE


class Reading(BaseModel):
    """How text is cut before the merges apply."""

    normalizer: Normalizer | None = None
    patterns: list[str] = []  # each splits the pieces that the one before it made
    prefix_space: bool = False  # text that does not start with a space gets one
    whole_words: bool = False  # a word that is in the vocabulary is not merged
    added: list[AddedToken] = []


@dataclass(frozen=True)
class PretrainedFile:
    tokens: dict[int, bytes]  # without the added tokens
    rules: NDArray[np.int64]  # rows of (left, right, token), by rank
    reading: Reading
    left_out: list[str] = field(default_factory=list)  # what the file does to a text's ids, and tokexp does not


Library = Literal["tokenizers", "sentencepiece"]


@dataclass(frozen=True)
class ForeignFile:
    """One that only its own library reads exactly."""

    library: Library
    content: bytes
    reason: str
    left_out: list[str] = field(default_factory=list)

    @classmethod
    def stored(cls, library: Library, alphabet: Bundle, reason: str) -> Self:
        if "file" not in alphabet.arrays:
            raise InputError("The tokenizer's file is missing. Restore the run folder from a copy.")
        return cls(library, alphabet.arrays["file"].tobytes(), reason)


class AddedTokenFinder:
    def __init__(self, added: list[AddedToken], normalizer: Normalizer | None) -> None:
        self._normalizer = normalizer
        self._by_content = {normalize(it.content, normalizer if it.normalized else None): it for it in added}

    def occurs_in(self, data: bytes) -> bool:
        return bool(self._by_content) and self._any.search(data) is not None

    def split(self, text: str) -> list[str | AddedToken]:
        """Leftmost first, and the longest of those that start there."""
        pieces: list[str | AddedToken] = [text]
        for pattern, normalizer in zip(self._passes, (None, self._normalizer), strict=True):
            pieces = [normalize(piece, normalizer) if isinstance(piece, str) else piece for piece in pieces]
            pieces = [part for piece in pieces for part in self._split_once(pattern, piece)]
        return pieces

    def _split_once(self, pattern: re.Pattern[str] | None, piece: str | AddedToken) -> list[str | AddedToken]:
        if pattern is None or not isinstance(piece, str):
            return [piece]
        parts = pattern.split(piece)
        for index in range(1, len(parts), 2):
            token = parts[index] = self._by_content[parts[index]]
            if token.lstrip:
                parts[index - 1] = parts[index - 1].rstrip(_WHITESPACE)
            if token.rstrip:
                parts[index + 1] = parts[index + 1].lstrip(_WHITESPACE)
        return [part for part in parts if part]

    @cached_property
    def _any(self) -> re.Pattern[bytes]:
        return re.compile(b"|".join(re.escape(content.encode()) for content in self._by_content))

    @cached_property
    def _passes(self) -> list[re.Pattern[str] | None]:
        longest_first = sorted(self._by_content.items(), key=lambda item: -len(item[0]))
        groups = ([re.escape(text) for text, it in longest_first if it.normalized == late] for late in (False, True))
        return [re.compile(f"({'|'.join(group)})") if group else None for group in groups]


def check_ids(ids: Mapping[str, int] | Mapping[bytes, int]) -> None:
    seen: dict[int, str | bytes] = {}
    for text, token in ids.items():
        if not 0 <= token <= MAX_ID:
            raise InputError(f"The id {token} of {text!r} is outside 0 to {MAX_ID:,}. Mend the file.")
        if seen.setdefault(token, text) != text:
            raise InputError(f"{seen[token]!r} and {text!r} share the id {token}. Mend the file.")
