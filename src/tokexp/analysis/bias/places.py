"""Held-out ids with the places where they lie.

A rule would match where its right parent's place is its left parent's plus the rule's distance: 1 for an adjacent rule,
the offset for a Set-BPE rule. Places jump at each boundary that a rule may not cross.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokexp.corpus import IdSequences, join_blocks, lengths_of

Longs = NDArray[np.int64]
_BYTES_PER_ID = 80


@dataclass(frozen=True)
class PlacedIds:
    sequences: IdSequences
    places: Longs  # never falling
    phrase_places: Longs  # for rules that may cross pre-tokens


def join_held_out(blocks: Iterable[IdSequences]) -> IdSequences:
    return join_blocks(blocks, _BYTES_PER_ID, "Finding the rules in the held-out ids")


def in_runs(ends: Longs) -> Longs:
    """Neighbours within a run are one place apart, and others more."""
    jumps = np.repeat(np.arange(len(ends)), lengths_of(ends))
    return np.arange(len(jumps)) + jumps
