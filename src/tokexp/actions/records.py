"""A record of actions is an episode, or a chunk that overlaps no other: where each lies, and where its ids do."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tokexp import limits
from tokexp.actions.corpus import Cells, Episodes
from tokexp.actions.families.set_bpe import SetTokenizer
from tokexp.actions.options import StepData
from tokexp.actions.quantizers.chunks import Cuts
from tokexp.actions.shapes import root_rows
from tokexp.actions.tokenizer import ActionTokenizer
from tokexp.analysis.bias.places import PlacedIds, in_runs, join_held_out
from tokexp.corpus import IdSequences, ends_of, lengths_of
from tokexp.tokenizer.base import Tokenizer


def locate_records(corpus: Episodes | Cells, data: StepData) -> tuple[NDArray[np.int64], Cuts]:
    """The episode of each record, and its steps."""
    cuts = Cuts.of(corpus.ends, data.chunk)
    return np.searchsorted(corpus.ends, cuts.first, side="right"), cuts


def place_ids(
    tokenizer: Tokenizer, records: Iterable[IdSequences], corpus: Episodes | Cells, data: StepData
) -> PlacedIds:
    """A token of Set-BPE lies at its root step, and any other at its position."""
    sequences = join_held_out(records)
    cells = tokenizer.cells if isinstance(tokenizer, ActionTokenizer) else tokenizer
    if not isinstance(cells, SetTokenizer):
        places = in_runs(sequences.ends)
        return PlacedIds(sequences, places, places)
    active = corpus.active[locate_records(corpus, data)[0]]
    if isinstance(tokenizer, ActionTokenizer):
        active = tokenizer.quantizer.layout.columns_of(active)
    roots = root_rows(cells, sequences, active.sum(axis=1))
    room = roots[sequences.ends - 1] + limits.MAX_SET_LOOKAHEAD + 1
    places = roots + np.repeat(ends_of(room) - room, lengths_of(sequences.ends))
    return PlacedIds(sequences, places, places)
