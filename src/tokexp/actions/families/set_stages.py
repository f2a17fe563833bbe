"""The two stages of Set-BPE. Their material is the training cells, which they never change."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokexp import limits, merges
from tokexp._native import set_bpe as native
from tokexp.actions.corpus import Cells
from tokexp.actions.families import set_memory
from tokexp.actions.options import TemporalOptions
from tokexp.corpus import lengths_of
from tokexp.errors import InputError
from tokexp.progress import progress_bar
from tokexp.settings import Settings
from tokexp.stages.base import Stage, StageInput, StageResult
from tokexp.stages.options import MergeOptions


def rule_rows(table: merges.Merges) -> NDArray[np.int64]:
    """The (left, right, offset) rows that the native core takes. It refuses the -1 that stands for a null."""
    table = merges.MergeTable.of(table)
    return np.stack([table.left, table.right, table.offset], axis=1)


def _live_tokens(given: StageInput[Cells]) -> int:
    """At most: absent cells count too."""
    return given.atomized.material.values.size - int(given.merges["gain"].sum())


def _run_spatial(given: StageInput[Cells]) -> StageResult:
    settings, atoms, cells = given.settings, given.atomized.atom_count, given.atomized.material
    limit = TemporalOptions.of(settings).spatial_vocab_size
    if given.is_last:
        limit = settings.training_limit
    elif limit is None:
        limit = atoms + (settings.size - atoms) // 2
    elif limit < atoms:
        raise InputError(
            f"tokenizer.spatial_vocab_size={limit} is below this data's {atoms} atoms, which it counts. "
            f"Use {atoms} for no spatial merges, more for some, or null for half of the merges."
        )
    needed = set_memory.spatial_corpus(len(cells.values), cells.values.size, limit)
    tiled = None if given.is_last else native.TiledSteps()
    result = _train("spatial", partial(native.train_spatial, tiled=tiled), given, limit, needed, reach=0)
    return replace(result, handover=tiled)


def _run_temporal(given: StageInput[Cells]) -> StageResult:
    settings, cells = given.settings, given.atomized.material
    lookahead = _lookahead(settings)
    reach = min(lookahead, int(lengths_of(cells.ends).max(initial=1))) - 1
    rows = len(cells.values) + reach * len(cells)  # empty rows keep the episodes apart
    needed = set_memory.temporal_corpus(_live_tokens(given), rows, settings.training_limit)
    tiled = given.handover if isinstance(given.handover, native.TiledSteps) else None
    train = partial(native.train_temporal, lookahead=lookahead, tiled=tiled)
    return _train("temporal", train, given, settings.training_limit, needed, reach)


def _train(
    stage: str, train: Callable[..., Any], given: StageInput[Cells], limit: int, corpus_bytes: int, reach: int
) -> StageResult:
    settings, cells, threads = given.settings, given.atomized.material, given.settings.thread_count
    cores = limits.usable_cores()
    live = _live_tokens(given)
    tokens = min(limit, given.next_token + live)
    table_bytes = set_memory.tables(tokens, reach, shards=min(threads, cores), threads=threads)
    rule_bytes = set_memory.rules(tokens - given.next_token, followers=live * reach // max(len(cells.values), 1))
    limits.require_memory(
        corpus_bytes + table_bytes + rule_bytes,
        f"The {stage} stage",
        "Train on fewer steps, or lower vocab_size, lookahead or threads.",
    )
    options = native.Options(limit, min(MergeOptions.of(settings).min_count, 2**62), threads, cores)
    with progress_bar(f"{stage} merges", limit - given.next_token) as progress:
        rows, stop_reason, team_size, counters = train(
            cells.values, cells.ends, cells.bins, rule_rows(given.merges), options, progress
        )
    table = merges.from_rows(rows, given.next_token, stage, adjacent=False)
    return StageResult(table, stop_reason, team_size, counters)


def _lookahead(settings: Settings) -> int:
    if settings.lookahead is None or settings.lookahead > limits.MAX_SET_LOOKAHEAD:
        raise InputError(
            f"lookahead={settings.lookahead} is not possible for tokenizer={settings.tokenizer.name}, where it is "
            f"the number of steps that one token may span. Use 1 to {limits.MAX_SET_LOOKAHEAD}."
        )
    return settings.lookahead


def _check_temporal(settings: Settings) -> None:
    _lookahead(settings)
    spatial_size = TemporalOptions.of(settings).spatial_vocab_size
    if spatial_size is not None and spatial_size > settings.size:
        raise InputError(
            f"tokenizer.spatial_vocab_size={spatial_size} is above vocab_size={settings.vocab_size}, of which it is "
            "a part. Lower it, raise vocab_size, or set it to null for half of the merges."
        )


# Alone, the spatial stage takes the whole vocabulary. So spatial_vocab_size belongs to the temporal stage: it says
# where that begins, and by default this moves with vocab_size.
SPATIAL = Stage(_run_spatial, is_prefix_stable=lambda settings: True, accepts=Cells)
TEMPORAL = Stage(
    _run_temporal,
    reads=("lookahead",),
    is_prefix_stable=lambda settings: TemporalOptions.of(settings).spatial_vocab_size is not None,
    check=_check_temporal,
    accepts=Cells,
    continues=True,
)
