"""A record of actions is an episode, or a chunk that overlaps no other: where each lies, and where its ids do."""

from collections.abc import Iterable

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tokexp import limits
from tokexp.actions.corpus import Cells, Episodes
from tokexp.actions.families.set_bpe import SetTokenizer
from tokexp.actions.options import ActionData, StepData
from tokexp.actions.quantizers.chunks import Cuts, contexts_at
from tokexp.actions.shapes import root_rows
from tokexp.actions.tokenizer import ActionTokenizer
from tokexp.analysis.bias.places import PlacedIds, in_runs, join_held_out
from tokexp.corpus import IdSequences, ends_of, lengths_of
from tokexp.shards.tables import list_column
from tokexp.tokenizer.base import Tokenizer


def locate_records(corpus: Episodes | Cells, data: StepData) -> tuple[NDArray[np.int64], Cuts]:
    """The episode of each record, and its steps."""
    cuts = Cuts.of(corpus.ends, data.chunk)
    return np.searchsorted(corpus.ends, cuts.first, side="right"), cuts


def record_details(corpus: Episodes | Cells, data: StepData) -> pl.DataFrame:
    episode, cuts = locate_records(corpus, data)
    active = corpus.active[episode]
    details = {
        "episode": pl.Series(episode),
        "start": pl.Series(cuts.first - cuts.episode_start),
        "steps": pl.Series(cuts.steps),
        "active_dims": list_column(np.nonzero(active)[1].astype(np.int32), ends_of(active.sum(axis=1))),
    }
    if isinstance(corpus, Episodes):
        nested = pl.List(pl.List(pl.Float64))
        if (contexts := contexts_at(corpus, cuts, data.chunk, ActionData.of(data).context)) is None:
            details["context"] = pl.repeat(None, len(episode), dtype=nested, eager=True)
        else:
            details["context"] = pl.Series(contexts).cast(nested)
    return pl.DataFrame(details)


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
