"""Episodes in memory, as real values or as cells."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokexp.corpus import Ends, starts_of

ABSENT = -1


@dataclass(frozen=True)
class Episodes:
    """Real-valued actions. A dimension that is NaN through a whole episode is absent; all else is finite."""

    values: NDArray[np.floating[Any]]  # [steps, D]
    ends: Ends
    names: tuple[str, ...] | None = None  # of the dimensions
    observation: NDArray[np.floating[Any]] | None = None  # [steps, K], finite: what a policy sees at each step
    state: NDArray[np.floating[Any]] | None = None  # [steps, S]: what data.context names. S need not be D

    def __len__(self) -> int:
        return len(self.ends)

    @property
    def active(self) -> NDArray[np.bool_]:
        """[episodes, D]"""
        return np.asarray(~np.isnan(self.values[starts_of(self.ends)]))


@dataclass(frozen=True)
class Cells:
    """Quantized actions: 0 <= value < bins[d], or ABSENT through a whole episode."""

    values: NDArray[np.signedinteger[Any]]  # [steps, D]
    ends: Ends
    bins: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.ends)

    @property
    def active(self) -> NDArray[np.bool_]:
        """[episodes, D]"""
        return np.asarray(self.values[starts_of(self.ends)] != ABSENT)
