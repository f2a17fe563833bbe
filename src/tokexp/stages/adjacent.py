"""Stages that merge neighbours: greedily, or by trial runs."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from tokexp import limits, merges
from tokexp._native import adjacent as native
from tokexp.corpus import Ends
from tokexp.progress import progress_bar
from tokexp.settings import Settings
from tokexp.stages.base import Stage, StageInput, StageResult
from tokexp.stages.options import MergeOptions, RolloutOptions


@dataclass(frozen=True)
class WeightedSequences:
    """What the adjacent stages train on. No merge crosses the end of a sequence."""

    atoms: NDArray[np.int32]
    ends: Ends
    weights: NDArray[np.int64] | None = None  # how often each sequence occurs; None is once
    max_atoms: int | None = None  # the most that one token may hold
    never_merges: int | None = None  # such as <unk>
    stop_at: int | None = None  # the id from which a later stage takes over
    unit: int = 1  # the weight that stands for one occurrence, so that a mixture's weights may be fractions


def train_adjacent(
    sequences: WeightedSequences, first_token: int, settings: Settings, stage: str, *, candidates: int = 1
) -> StageResult:
    """Learn merges from the id `first_token` on, named `stage` in the table.

    `sequences.atoms` may hold any ids below `first_token`, merged tokens too. With more than one candidate, each merge
    below the cutoff is chosen by rollout.
    """
    limit = settings.training_limit if sequences.stop_at is None else min(sequences.stop_at, settings.training_limit)
    _require_memory(sequences, max(limit - first_token, 0), copies=min(candidates, settings.thread_count))
    with progress_bar(stage, limit - first_token) as progress:
        rows, stop_reason, team_size, counters = native.train(
            sequences.atoms,
            sequences.ends,
            sequences.weights,
            first_token=first_token,
            limit=limit,
            min_count=min(MergeOptions.of(settings).min_count * sequences.unit, np.iinfo(np.int64).max),
            max_atoms=sequences.max_atoms,
            never_merges=sequences.never_merges,
            threads=settings.thread_count,
            candidates=candidates,
            lookahead=settings.lookahead or 1,
            cutoff=settings.cutoff,
            progress=progress,
        )
    rows[:, 3:] //= sequences.unit  # the count and the gain
    return StageResult(merges.from_rows(rows, first_token, stage, adjacent=True), stop_reason, team_size, counters)


def _require_memory(sequences: WeightedSequences, merge_count: int, copies: int) -> None:
    """A slot costs 4 bytes and its places in the pairs' lists up to 12. Rollout has a copy of all for each thread."""
    slots = len(sequences.atoms) + 4 * len(sequences.ends)
    needed = 16 * slots + 40 * min(slots, 128 * merge_count)  # the trainer's floor keeps about that many pairs
    fix = "Train on less data." if copies == 1 else "Lower threads, or train on less data."
    limits.require_memory(needed * copies, f"Merging {len(sequences.atoms):,} atoms", fix)


def _run_greedy(given: StageInput[WeightedSequences]) -> StageResult:
    return train_adjacent(given.atomized.material, given.next_token, given.settings, "adjacent")


def _run_rollout(given: StageInput[WeightedSequences]) -> StageResult:
    # Here `lookahead` is the length of a trial, and caps no token.
    sequences = replace(given.atomized.material, max_atoms=None)
    candidates = RolloutOptions.of(given.settings).candidates
    return train_adjacent(sequences, given.next_token, given.settings, "rollout", candidates=candidates)


ADJACENT = Stage(_run_greedy, is_prefix_stable=lambda settings: True, accepts=WeightedSequences)
ROLLOUT = Stage(_run_rollout, reads=("lookahead",), accepts=WeightedSequences)
