"""Set-BPE by brute force: a recount of every rule after every merge. Episodes are lists of rows of integers."""

from collections import Counter
from itertools import accumulate, combinations


class SetBpe:
    """A tiling is a list with, for each step, the set of tokens rooted there."""

    def __init__(self, bins):
        self.first_atom = [0, *accumulate(bins)]
        self.cells = [{(0, dimension, value)} for dimension, count in enumerate(bins) for value in range(count)]
        self.merges = []  # [left, right, offset, gain]

    def train(self, episodes, spatial_vocab_size, vocab_size, lookahead, min_count=1):
        tilings = [self._atoms(episode) for episode in episodes]
        self._stage(tilings, spatial_vocab_size, self._spatial_gains, min_count)
        self._stage(tilings, vocab_size, lambda tilings: self._temporal_gains(tilings, lookahead), min_count)
        return self

    def encode(self, episode):
        tiling = self._atoms(episode)
        for child, (*rule, _) in enumerate(self.merges, start=self.first_atom[-1]):
            _replace(tiling, rule, child)
        return [token for step in tiling for token in sorted(step, key=lambda token: min(self.cells[token]))]

    def decode(self, ids, active):
        """The episode, or the position of the first id that does not fit: len(ids) if holes are left."""
        covered = {}
        for position, token in enumerate(ids):
            step, dimension = _first_uncovered(covered, active)
            if not 0 <= token < len(self.cells) or min(self.cells[token])[1] != dimension:
                return position
            for offset, place, value in self.cells[token]:
                if not active[place] or (step + offset, place) in covered:
                    return position
                covered[step + offset, place] = value
        steps = max((step + 1 for step, _ in covered), default=0)
        if len(covered) != steps * sum(active):
            return len(ids)
        return [[covered.get((step, dimension), -1) for dimension in range(len(active))] for step in range(steps)]

    def _atoms(self, episode):
        return [{self.first_atom[d] + value for d, value in enumerate(step) if value >= 0} for step in episode]

    def _stage(self, tilings, limit, count_gains, min_count):
        while len(self.cells) < limit and (gains := count_gains(tilings)):
            left, right, offset = rule = min(gains, key=lambda rule: (-gains[rule], rule))
            if gains[rule] < min_count:
                return
            for tiling in tilings:
                _replace(tiling, rule, len(self.cells))
            self.cells.append(self.cells[left] | {(step + offset, d, value) for step, d, value in self.cells[right]})
            self.merges.append([*rule, gains[rule]])

    def _spatial_gains(self, tilings):
        return Counter((*pair, 0) for tiling in tilings for step in tiling for pair in combinations(sorted(step), 2))

    def _temporal_gains(self, tilings, lookahead):
        spans = [max(cells)[0] + 1 for cells in self.cells]
        gains = Counter(
            (left, right, offset)
            for tiling in tilings
            for step, lefts in enumerate(tiling)
            for left in lefts
            for offset, rights in enumerate(tiling[step + 1 : step + lookahead], start=1)
            for right in rights
            if offset + spans[right] <= lookahead
        )
        for rule in gains:
            if rule[0] == rule[1]:
                gains[rule] = sum(_replace([set(step) for step in tiling], rule, -1) for tiling in tilings)
        return gains


def _replace(tiling, rule, child):
    left, right, offset = rule
    replaced = 0
    for step in range(len(tiling) - offset):
        if left in tiling[step] and right in tiling[step + offset]:
            tiling[step].remove(left)
            tiling[step + offset].remove(right)
            tiling[step].add(child)
            replaced += 1
    return replaced


def _first_uncovered(covered, active):
    places = ((step, d) for step in range(len(covered) + 1) for d, is_active in enumerate(active) if is_active)
    return next(place for place in places if place not in covered)
