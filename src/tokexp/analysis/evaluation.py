"""The metrics that every family has, from ids that were really encoded."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokexp.corpus import IdSequences, lengths_of

Metrics = dict[str, float | int | str | bool | None]
RENYI_ALPHA = 2.5
RARE_BELOW = 5  # uses of a token in the training data
SETS = "sets"  # a test set's metrics are sets/<name>/<metric>
MIXTURE = "mixture"  # and those of a weighted source begin with this


class RoundTripError(RuntimeError):
    """Decoding gave less than the family and quantizer promise. This fails the run."""


class IdTally:
    """Counts of ids and of sequence lengths, added a block at a time, so that memory does not follow the corpus."""

    def __init__(self, vocab_size: int) -> None:
        self.counts: NDArray[np.int64] = np.zeros(vocab_size, np.int64)
        self.lengths: Counter[int] = Counter()
        self.atoms = 0

    def add(self, sequences: IdSequences, atoms: int) -> None:
        """`atoms` is how many tokens the same input has before any merge."""
        self.counts += np.bincount(sequences.ids, minlength=len(self.counts))
        lengths, repeats = np.unique(lengths_of(sequences.ends), return_counts=True)
        self.lengths.update(dict(zip(lengths.tolist(), repeats.tolist(), strict=True)))
        self.atoms += atoms

    @property
    def tokens(self) -> int:
        return int(self.counts.sum())

    def metrics(self) -> Metrics:
        """Ratios are null where there is no token."""
        tokens = self.tokens
        shares = self.counts[self.counts > 0] / max(tokens, 1)
        lengths, repeats = zip(*sorted(self.lengths.items()), strict=True) if self.lengths else ((0,), (1,))
        p50, p99 = np.take(lengths, np.searchsorted(np.cumsum(repeats) / sum(repeats), [0.5, 0.99]))
        has_choice = tokens > 0 and len(self.counts) > 1
        return {
            "sequences": self.lengths.total(),
            "atoms": self.atoms,
            "tokens": tokens,
            "compression": self.atoms / tokens if tokens else None,
            "bits_per_token": abs(float(np.sum(shares * np.log2(shares)))) if tokens else None,
            "renyi_efficiency": _renyi_entropy(shares) / float(np.log(len(self.counts))) if has_choice else None,
            "utilisation": len(shares) / len(self.counts),
            "length_p50": int(p50),
            "length_p99": int(p99),
            "length_max": lengths[-1],
        }


def _renyi_entropy(shares: NDArray[np.float64]) -> float:
    return abs(float(np.log(np.sum(shares**RENYI_ALPHA))) / (1 - RENYI_ALPHA))


@dataclass(frozen=True)
class Evaluation:
    """One split, encoded, decoded and checked."""

    tally: IdTally
    metrics: Metrics  # those of this kind of data, without the train/ or test/ prefix
    sample: dict[str, Any] = field(default_factory=dict)  # small JSON illustrations, for the report
