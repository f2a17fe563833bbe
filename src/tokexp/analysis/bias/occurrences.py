"""How often each rule occurs in the held-out ids, and how probable it is there."""

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tokexp.analysis.bias.places import Longs, PlacedIds
from tokexp.merges import PHRASE_STAGE


def score_rules(rules: pl.DataFrame, cutoff: int, held_out: PlacedIds, scores: NDArray[np.float64]) -> pl.DataFrame:
    """Add `occurrences` and `mean_logprob`: of the token below the cutoff, and of its two parents from there on."""
    ids, tokens = held_out.sequences.ids, rules["token"].to_numpy()
    size = max(int(tokens.max(initial=0)), int(ids.max(initial=0))) + 1
    frequency = np.bincount(ids, minlength=size)
    counts = np.where(tokens < cutoff, frequency[tokens], 0)
    sums = np.where(tokens < cutoff, np.bincount(ids, scores, size)[tokens], 0.0)

    by_id, ends = np.argsort(ids, kind="stable"), np.cumsum(frequency)

    def positions(token: int) -> Longs:
        return by_id[ends[token] - frequency[token] : ends[token]]

    outside = rules.with_row_index().filter(pl.col("token") >= cutoff, pl.max_horizontal("left", "right") < cutoff)
    for row, left, right, offset, stage in outside.select("index", "left", "right", "offset", "stage").iter_rows():
        places = held_out.phrase_places if stage == PHRASE_STAGE else held_out.places
        lefts, rights = _matches(positions(left), positions(right), places, 1 if offset is None else offset)
        counts[row], sums[row] = len(lefts), scores[lefts].sum() + scores[rights].sum()
    means = pl.Series(sums / np.maximum(counts, 1)).set(pl.Series(counts == 0), None)
    return rules.with_columns(occurrences=pl.Series(counts, dtype=pl.Int64), mean_logprob=means)


def _matches(lefts: Longs, rights: Longs, places: Longs, distance: int) -> tuple[Longs, Longs]:
    """The pairs of positions that are `distance` places apart. One id never lies twice in a place."""
    if not len(lefts) or not len(rights):
        return lefts[:0], rights[:0]
    wanted = places[lefts] + distance
    nearest = rights[np.minimum(np.searchsorted(places[rights], wanted), len(rights) - 1)]
    is_match = places[nearest] == wanted
    return lefts[is_match], nearest[is_match]
