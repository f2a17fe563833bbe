"""Which pair really forms a token, in files that rank tokens and not pairs.

Wherever in a text a token arises, no merge has crossed its ends. So it arises as it does from its own bytes alone, and
always from the same pair. The other ways to split it never apply.
"""

import heapq
from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import NDArray

Rank = Callable[[bytes, bytes], int | None]


def last_split(token: bytes, rank_of: Rank) -> int | None:
    """Where the last merge joins these bytes, if merging the lowest rank first gets that far."""
    size = len(token)
    ends = list(range(1, size + 1))  # by the start of a part; 0 once it has joined the part before
    starts = list(range(-1, size))  # by the end of a part
    queue: list[tuple[int, int, int, int]] = []

    def offer(start: int, middle: int) -> None:
        if start >= 0 and middle < size:
            end = ends[middle]
            if (rank := rank_of(token[start:middle], token[middle:end])) is not None:
                heapq.heappush(queue, (rank, start, middle, end))

    for start in range(size - 1):
        offer(start, start + 1)
    while queue:
        _, start, middle, end = heapq.heappop(queue)
        if ends[start] != middle or ends[middle] != end:
            continue
        if end - start == size:
            return middle
        ends[start], ends[middle], starts[end] = end, 0, start
        offer(starts[start], start)
        offer(start, end)
    return None


def one_rule_each(rules: NDArray[np.int64], tokens: Mapping[int, bytes], cutoff: int) -> NDArray[np.int64]:
    """Of several rules for one token, keep that which applies. Below the cutoff, only the rules below it can."""
    made, repeats = np.unique(rules[:, 2], return_counts=True)
    if not (contested := made[repeats > 1]).size:
        return rules
    pairs = [(tokens[left], tokens[right]) for left, right in rules[:, :2].tolist()]
    everywhere = {pair: rank for rank, pair in enumerate(pairs)}
    is_inside = rules.max(axis=1) < cutoff
    inside = everywhere if is_inside.all() else {pairs[rank]: rank for rank in np.flatnonzero(is_inside).tolist()}
    keep = ~np.isin(rules[:, 2], contested)
    for token in contested.tolist():
        data, ranks = tokens[token], inside if token < cutoff else everywhere
        if middle := last_split(data, lambda left, right: ranks.get((left, right))):  # noqa: B023 (called at once)
            keep[ranks[data[:middle], data[middle:]]] = True
    return np.asarray(rules[keep])
