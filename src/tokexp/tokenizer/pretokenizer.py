"""Splitting text into words, the pieces that merges stay inside, and counting them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from tokexp import limits
from tokexp._native import text as native
from tokexp.corpus import Documents, TextBlock
from tokexp.errors import InputError
from tokexp.settings.tokenizer import GPT2_PATTERN

if TYPE_CHECKING:
    import regex

# Other spellings of the same splits: GPT-2's own, and tiktoken's.
_GPT2_PATTERNS = (
    GPT2_PATTERN,
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s",
)
# With surrogateescape this mark becomes the byte 0xFF, at which the native splitter cuts.
_MARKED_MATCH = "\udcff\\g<0>\udcff"
# A sound pattern takes under a microsecond a byte. One that backtracks without end must not hang the run.
_PATIENCE_SECONDS = 5.0
_PATIENCE_SECONDS_PER_BYTE = 2e-5


@dataclass(frozen=True)
class WordCounts:
    words: TextBlock  # distinct, in no fixed order
    counts: NDArray[np.int64]


@dataclass(frozen=True)
class Pretokenizer:
    split: native.Split
    # Rewrites each whole document before the native core splits it. With Split.MARKED, it puts 0xFF at each cut.
    prepare: Callable[[bytes], bytes] | None = None

    @classmethod
    def from_pattern(cls, pattern: str | None) -> Self:
        if pattern is None:
            return cls(native.Split.NONE)
        if pattern in _GPT2_PATTERNS:
            return cls(native.Split.GPT2)
        import regex

        try:
            return cls(native.Split.MARKED, partial(_mark_matches, regex.compile(pattern)))
        except (regex.error, ValueError, OverflowError, RecursionError) as error:
            raise InputError(
                f"tokenizer.pattern={pattern} is not a regular expression ({error}). "
                "Mend it; on the command line, put it in quotes."
            ) from None

    def blocks(self, documents: Documents) -> Iterator[TextBlock]:
        """Long documents stay in parts, cut where no word changes. Of other patterns, no such place is known."""
        return documents.blocks() if self.prepare else documents.blocks(partial(native.last_cut, self.split))

    def prepare_block(self, block: TextBlock) -> TextBlock:
        return TextBlock.of(list(map(self.prepare, block.documents()))) if self.prepare else block

    def count(self, documents: Documents, threads: int) -> WordCounts:
        counter = native.WordCounter(self.split, threads)
        blocks = map(self.prepare_block, self.blocks(documents))
        ahead: list[TextBlock] = []

        def read_ahead() -> None:
            if block := next(blocks, None):
                ahead.append(block)

        read_ahead()
        checked = 0
        while ahead:
            block = ahead.pop()
            counter.add(block.data, block.ends, read_ahead)
            if (held := counter.bytes_held()) > 1.5 * checked:
                limits.require_memory(
                    2 * held, "Counting the distinct words", "Use less text, fewer threads or a finer pattern."
                )
                checked = held
        data, ends, counts = counter.finish()
        if not len(counts):
            raise InputError("The training text holds no word. Give documents that are not empty or blank.")
        return WordCounts(TextBlock(data, ends), counts)


def _mark_matches(pattern: "regex.Pattern[str]", document: bytes) -> bytes:
    patience = _PATIENCE_SECONDS + _PATIENCE_SECONDS_PER_BYTE * len(document)
    try:
        marked = pattern.sub(_MARKED_MATCH, document.decode(), concurrent=False, timeout=patience)
    except TimeoutError:
        raise InputError(
            f"tokenizer.pattern={pattern.pattern} backtracks for too long on this text. "
            "Remove nested repeats from it, or make them possessive (++)."
        ) from None
    return marked.encode(errors="surrogateescape")


WHITESPACE = Pretokenizer(native.Split.WHITESPACE)
