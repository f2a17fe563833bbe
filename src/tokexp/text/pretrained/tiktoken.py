"""Reads a .tiktoken file, which ranks byte strings and does not say which pair made each."""

import base64
import heapq

import numpy as np

from tokexp.errors import InputError
from tokexp.text.pretrained.spec import PretrainedFile, Reading, check_ids


def read_tiktoken(text: str, patterns: list[str]) -> PretrainedFile:
    ranks: dict[bytes, int] = {}
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip():
            continue
        try:
            encoded, rank = line.split()
            ranks[base64.b64decode(encoded, validate=True)] = int(rank)
        except ValueError:
            raise InputError(f"Line {number}, {line[:60]!r}, is not a token in base64 and its rank. Mend it.") from None
    check_ids(ranks)
    tokens = dict(sorted((rank, token) for token, rank in ranks.items()))
    rules = [(*pair, rank) for rank, token in tokens.items() if (pair := _last_pair(token, ranks))]
    return PretrainedFile(
        tokens, np.array(rules, np.int64).reshape(-1, 3), Reading(patterns=patterns, whole_words=True)
    )


def _last_pair(token: bytes, ranks: dict[bytes, int]) -> tuple[int, int] | None:
    """The two tokens that tiktoken joins last when it merges these bytes alone, if it gets that far.

    Wherever in a text the token arises, no merge has crossed its ends, so it arises from this same pair.
    """
    size = len(token)
    ends = list(range(1, size + 1))  # by the start of a part; 0 once it has joined the part before
    starts = list(range(-1, size))  # by the end of a part
    queue: list[tuple[int, int, int, int]] = []

    def offer(start: int, middle: int) -> None:
        if start >= 0 and middle < size and (rank := ranks.get(token[start : ends[middle]])) is not None:
            heapq.heappush(queue, (rank, start, middle, ends[middle]))

    for start in range(size - 1):
        offer(start, start + 1)
    while queue:
        _, start, middle, end = heapq.heappop(queue)
        if ends[start] != middle or ends[middle] != end:
            continue
        if end - start == size:
            left, right = ranks.get(token[:middle]), ranks.get(token[middle:])
            return None if left is None or right is None else (left, right)
        ends[start], ends[middle], starts[end] = end, 0, start
        offer(starts[start], start)
        offer(start, end)
    return None
