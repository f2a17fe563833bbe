"""The longest chunk over every start position, which is what a model's budget of tokens must hold."""

import logging
from functools import partial

import numpy as np
from numpy.typing import NDArray

from tokexp.actions.corpus import Cells, Episodes
from tokexp.actions.families.cells import CellTokenizer
from tokexp.actions.options import StepData
from tokexp.actions.quantizers.chunks import Cuts, cells_at
from tokexp.actions.tokenizer import ActionTokenizer
from tokexp.analysis.evaluation import Metrics
from tokexp.corpus import lengths_of
from tokexp.parallel import map_blocks
from tokexp.settings import Settings

log = logging.getLogger(__name__)


def longest_anywhere(
    tokenizer: ActionTokenizer | CellTokenizer,
    corpus: Episodes | Cells,
    cuts: Cuts,
    tokens: NDArray[np.int64],
    settings: Settings,
) -> Metrics:
    """`tokens` are those of `cuts`, which tile the corpus. Past data.sample, only the likeliest starts are tried."""
    data, steps, longest = StepData.of(settings), len(corpus.values), int(tokens.max())
    if data.chunk is None:
        return {}
    code = tokenizer.quantizer.code if isinstance(tokenizer, ActionTokenizer) else None
    if code and longest == code.places:  # there is no longer one
        return {"length_max_any_start": longest, "starts_share": 1.0}
    if data.sample is None or steps * data.chunk <= data.sample:
        starts = np.arange(steps)
    else:
        starts = _likeliest(cuts, tokens, max((data.side_sample or 0) // data.chunk, 1))
        log.warning(
            "length_max_any_start covers only the likeliest starts, and may be a few ids too low. "
            "To try all, run `tokexp evaluate` on the finished run, with data.sample=null."
        )
    blocks = Cuts.at(corpus.ends, starts, data.chunk).blocks(corpus.values.shape[1])
    found = map_blocks(
        partial(_longest, tokenizer, corpus, longest), blocks, settings.thread_count, "trying each start"
    )
    return {"length_max_any_start": max(found), "starts_share": len(np.union1d(starts, cuts.first)) / steps}


def _likeliest(cuts: Cuts, tokens: NDArray[np.int64], count: int) -> NDArray[np.int64]:
    """A chunk that starts within one of `cuts` goes on into the next, so those two say how long it may be."""
    following = np.where(cuts.first + cuts.length < cuts.episode_end, np.roll(tokens, -1), 0)
    promise = 2 * np.maximum(tokens, following) + np.minimum(tokens, following)
    best = cuts[np.argsort(-promise, kind="stable")[: -(-count // int(cuts.length[0]))]]
    return np.unique(best.rows())


def _longest(tokenizer: ActionTokenizer | CellTokenizer, corpus: Episodes | Cells, known: int, cuts: Cuts) -> int:
    if isinstance(tokenizer, CellTokenizer):
        assert isinstance(corpus, Cells)
        return int(lengths_of(tokenizer.encode_cells(cells_at(corpus, cuts)).ends).max(initial=known))
    assert isinstance(corpus, Episodes)
    chunks = tokenizer.quantizer.chunks_at(corpus, cuts)
    lengths = lengths_of(tokenizer.cells.encode_cells(tokenizer.quantizer.quantize(chunks)).ends)
    # A search is far slower than the merges, and never gives more ids.
    if tokenizer.searches and (may_be_longer := lengths > known).any():
        lengths = lengths_of(tokenizer.encode_chunks(chunks.where(may_be_longer)).ends)
    return int(lengths.max(initial=known))
