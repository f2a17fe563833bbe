"""Splitting text into words, the pieces that merges stay inside, and counting them."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
from numpy.typing import NDArray

from tokexp import limits
from tokexp._native import text as native
from tokexp.corpus import Ends
from tokexp.errors import InputError
from tokexp.progress import progress_bar
from tokexp.settings.tokenizer import GPT2_PATTERN
from tokexp.text.corpus import Documents, TextBlock
from tokexp.text.patterns.marking import Marker

# Other spellings of the same splits: GPT-2's own, and tiktoken's.
GPT2_PATTERNS = (
    GPT2_PATTERN,
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s",
)
_QUICK_BYTES = 2**26  # counted too soon to need a progress bar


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
        if not pattern:
            raise InputError("tokenizer.pattern is empty. For no splitting, set tokenizer.pattern=null.")
        if pattern in GPT2_PATTERNS:
            return cls(native.Split.GPT2)
        return cls(native.Split.MARKED, Marker(pattern))

    def blocks(self, documents: Documents) -> Iterator[TextBlock]:
        """Long documents stay in parts, cut where no word changes. Of other patterns, no such place is known."""
        return documents.blocks() if self.prepare else documents.blocks(partial(native.last_cut, self.split))

    def prepare_block(self, block: TextBlock) -> TextBlock:
        return TextBlock.of(list(map(self.prepare, block.documents()))) if self.prepare else block

    def count(self, documents: Documents, threads: int) -> WordCounts:
        blocks = self._prepared_blocks(documents, threads)
        size = checked = 0

        def next_block(held: int) -> tuple[bytes, Ends] | None:
            nonlocal size, checked
            if held > 1.5 * checked:
                limits.require_memory(2 * held, "Counting the distinct words", "Use less text or fewer threads.")
                checked = held
            if progress and size > _QUICK_BYTES:
                progress(size)
            if (block := next(blocks, None)) is None:
                return None
            size += len(block.data)
            return block.data, block.ends

        with closing(blocks), progress_bar("counting words", total=None) as progress:
            data, ends, counts = native.count_distinct(self.split, next_block, threads)
        if not len(counts):
            raise InputError("The training text holds no word. Give documents that are not empty or blank.")
        return WordCounts(TextBlock(data, ends), counts)

    def _prepared_blocks(self, documents: Documents, threads: int) -> Generator[TextBlock, None, None]:
        if isinstance(self.prepare, Marker):
            each = (document for block in documents.blocks() for document in block.documents())
            yield from map(TextBlock.of, self.prepare.mark_all(each, min(threads, limits.usable_cores())))
        else:
            yield from map(self.prepare_block, self.blocks(documents))


WHITESPACE = Pretokenizer(native.Split.WHITESPACE)
