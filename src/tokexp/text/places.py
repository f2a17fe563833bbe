"""Where the ids of text lie: rules stay inside words, and phrases inside lines."""

from collections.abc import Iterator

import numpy as np

from tokexp._native import bias as native
from tokexp.analysis.bias.places import PlacedIds, in_runs, join_held_out
from tokexp.corpus import IdSequences, ends_of, lengths_of
from tokexp.text.corpus import Documents
from tokexp.text.families.byte import ByteTokenizer
from tokexp.text.tokenizer import TextTokenizer
from tokexp.tokenizer.base import Tokenizer


def place_ids(tokenizer: Tokenizer, documents: Documents) -> PlacedIds:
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

    sequences = join_held_out(encode())
    return PlacedIds(sequences, *(in_runs(ends_of(np.concatenate(part))) for part in (word_lengths, line_lengths)))
