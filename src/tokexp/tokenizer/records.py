"""A record is what becomes one sequence of ids: a document, an episode, or a chunk that overlaps no other."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from tokexp import limits
from tokexp.actions.corpus import Cells, Episodes
from tokexp.actions.quantizers.chunks import Cuts, chunk_cells
from tokexp.corpus import Corpus, IdSequences, ends_of, lengths_of
from tokexp.settings.data import DataSettings
from tokexp.tokenizer.base import Tokenizer


def encode_records(tokenizer: Tokenizer, corpus: Corpus, data: DataSettings) -> Iterator[IdSequences]:
    # A tokenizer of actions cuts its own chunks, since they need their context.
    return tokenizer.encode_corpus(chunk_cells(corpus, data, training=False) if isinstance(corpus, Cells) else corpus)


def locate_records(corpus: Episodes | Cells, data: DataSettings) -> tuple[NDArray[np.int64], Cuts]:
    """The episode of each record, and its steps."""
    cuts = Cuts.of(corpus.ends, data.chunk)
    return np.searchsorted(corpus.ends, cuts.first, side="right"), cuts


def join_blocks(blocks: Iterable[IdSequences], bytes_per_id: int, purpose: str) -> IdSequences:
    """`bytes_per_id` is what the caller will need, so that too much data is refused before it is all read."""
    ids, lengths = [np.empty(0, np.int32)], [np.empty(0, np.int64)]
    count = 0
    for block in blocks:
        ids.append(block.ids)
        lengths.append(lengths_of(block.ends))
        count += len(block.ids)
        limits.require_memory(count * bytes_per_id, purpose, "Use less data.")
    return IdSequences(np.concatenate(ids), ends_of(np.concatenate(lengths)))
