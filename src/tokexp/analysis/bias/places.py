"""Held-out ids with the places where they lie.

A rule would match where its right parent's place is its left parent's plus the rule's distance: 1 for an adjacent rule,
the offset for a Set-BPE rule. Places jump at each boundary that a rule may not cross.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokexp import limits
from tokexp._native import bias as native
from tokexp.corpus import Corpus, IdSequences, ends_of, lengths_of
from tokexp.settings.data import DataSettings
from tokexp.text.corpus import Documents
from tokexp.tokenizer.base import Tokenizer
from tokexp.tokenizer.records import encode_records, join_blocks, locate_records

Longs = NDArray[np.int64]
_BYTES_PER_ID = 80


@dataclass(frozen=True)
class PlacedIds:
    sequences: IdSequences
    places: Longs  # never falling
    phrase_places: Longs  # for rules that may cross pre-tokens


def place_ids(tokenizer: Tokenizer, corpus: Corpus, data: DataSettings) -> PlacedIds:
    if isinstance(corpus, Documents):
        return _place_text(tokenizer, corpus)
    from tokexp.actions.families.set_bpe import SetTokenizer
    from tokexp.actions.tokenizer import ActionTokenizer

    sequences = _join(encode_records(tokenizer, corpus, data))
    cells = tokenizer.cells if isinstance(tokenizer, ActionTokenizer) else tokenizer
    if not isinstance(cells, SetTokenizer):
        places = _in_runs(sequences.ends)
        return PlacedIds(sequences, places, places)
    active = corpus.active[locate_records(corpus, data)[0]]
    if isinstance(tokenizer, ActionTokenizer):
        active = tokenizer.quantizer.layout.columns_of(active)
    tokens, kinds = np.unique(sequences.ids, return_inverse=True)
    offsets = [shape[:, 0] for shape in cells.token_cells(tokens.tolist(), cells.merges)]
    shapes = np.concatenate(offsets), ends_of([len(shape) for shape in offsets])
    roots = native.root_steps(kinds, sequences.ends, active.sum(axis=1), *shapes)
    room = roots[sequences.ends - 1] + limits.MAX_SET_LOOKAHEAD + 1
    places = roots + np.repeat(ends_of(room) - room, lengths_of(sequences.ends))
    return PlacedIds(sequences, places, places)


def _place_text(tokenizer: Tokenizer, documents: Documents) -> PlacedIds:
    from tokexp.text.families.byte import ByteTokenizer
    from tokexp.text.tokenizer import TextTokenizer

    assert isinstance(tokenizer, TextTokenizer)
    token_sizes = np.array([len(token) for token in tokenizer.token_bytes()])
    word_lengths, line_lengths = [np.empty(0, np.int64)], [np.empty(0, np.int64)]

    def encode() -> Iterator[IdSequences]:
        for block in documents.blocks():
            sequences = tokenizer.encode_block(block)
            word_ends = sequences.ends  # over characters, a word's last token holds ▁ and is no rule's left parent
            if isinstance(tokenizer, ByteTokenizer):
                # From the ids, since an imported tokenizer may add a space, and splits the text at its added tokens.
                added = np.flatnonzero(np.isin(sequences.ids, list(tokenizer.special_tokens.values())))
                parts = IdSequences(sequences.ids, np.unique(np.concatenate([sequences.ends, added, added + 1])))
                text = tokenizer.pretokenizer.prepare_block(tokenizer.decode_block(parts))
                sizes = native.word_sizes(tokenizer.pretokenizer.split, text.data, text.ends)
                word_ends = np.searchsorted(ends_of(token_sizes[sequences.ids]), ends_of(sizes), side="right")
            word_lengths.append(lengths_of(word_ends))
            line_lengths.append(lengths_of(tokenizer.encode_block(block, by_line=True).ends))
            yield sequences

    sequences = _join(encode())
    return PlacedIds(sequences, *(_in_runs(ends_of(np.concatenate(part))) for part in (word_lengths, line_lengths)))


def _join(blocks: Iterable[IdSequences]) -> IdSequences:
    return join_blocks(blocks, _BYTES_PER_ID, "Finding the rules in the held-out ids")


def _in_runs(ends: Longs) -> Longs:
    """Neighbours within a run are one place apart, and others more."""
    jumps = np.repeat(np.arange(len(ends)), lengths_of(ends))
    return np.arange(len(jumps)) + jumps
