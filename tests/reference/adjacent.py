"""Adjacent BPE the slow way: count everything afresh before each merge."""

from collections import Counter
from itertools import pairwise


def replace(sequence, pair, token):
    """Left to right, without overlap."""
    merged = []
    at = 0
    while at < len(sequence):
        if at + 1 < len(sequence) and sequence[at] == pair[0] and sequence[at + 1] == pair[1]:
            merged.append(token)
            at += 2
        else:
            merged.append(sequence[at])
            at += 1
    return merged


class State:
    """A corpus part-way through training. Merging gives a new one."""

    def __init__(self, sequences, weights, sizes, min_count, max_atoms, never_merges):
        self.sequences, self.weights, self.sizes = sequences, weights, sizes
        self.rules = (min_count, max_atoms, never_merges)

    def best(self, how_many):
        """(pair, count): the highest count first, and among equals the smallest pair."""
        min_count, max_atoms, never_merges = self.rules
        counts = Counter()
        for sequence, weight in zip(self.sequences, self.weights, strict=True):
            for pair, count in Counter(pairwise(sequence)).items():
                counts[pair] += count * weight
        legal = [
            (pair, count)
            for pair, count in counts.items()
            if count >= min_count
            and never_merges not in pair
            and (max_atoms is None or self.sizes[pair[0]] + self.sizes[pair[1]] <= max_atoms)
        ]
        return sorted(legal, key=lambda rule: (-rule[1], rule[0]))[:how_many]

    def merge(self, pair):
        sequences = [replace(sequence, pair, len(self.sizes)) for sequence in self.sequences]
        return State(sequences, self.weights, [*self.sizes, self.sizes[pair[0]] + self.sizes[pair[1]]], *self.rules)

    def tokens(self):
        return sum(len(sequence) * weight for sequence, weight in zip(self.sequences, self.weights, strict=True))


def trial_gain(state, pair, depth):
    trial = state.merge(pair)
    for _ in range(depth - 1):
        if not (best := trial.best(1)):
            break
        trial = trial.merge(best[0][0])
    return state.tokens() - trial.tokens()


def train(
    sequences,
    first_token,
    limit,
    *,
    weights=None,
    min_count=1,
    max_atoms=None,
    never_merges=None,
    candidates=1,
    lookahead=1,
    cutoff=0,
):
    """Rows of [left, right, count, gain]."""
    state = State(sequences, weights or [1] * len(sequences), [1] * first_token, min_count, max_atoms, never_merges)
    rows = []
    for token in range(first_token, limit):
        rules = state.best(candidates if token < cutoff else 1)
        if not rules:
            break
        gains = [trial_gain(state, pair, min(lookahead, cutoff - token)) for pair, _ in rules] if rules[1:] else [0]
        pair, count = rules[gains.index(max(gains))]
        merged = state.merge(pair)
        rows.append([*pair, count, state.tokens() - merged.tokens()])
        state = merged
    return rows


def encode(atoms, rules):
    """Apply the earliest of the (left, right, token) rules that is present, leftmost first, until none applies."""
    ranks = {}
    for rank, (left, right, token) in enumerate(rules):
        ranks.setdefault((left, right), (rank, token))
    ids = list(atoms)
    while matches := [(ranks[pair], at) for at, pair in enumerate(pairwise(ids)) if pair in ranks]:
        (_, token), at = min(matches)
        ids[at : at + 2] = [token]
    return ids


def flatten(episode, bins):
    return [sum(bins[:dimension]) + value for row in episode for dimension, value in enumerate(row) if value != -1]
