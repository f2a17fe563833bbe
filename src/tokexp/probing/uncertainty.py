"""A mean over seeds and held-out units, and how far it would move with other seeds and other units."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tokexp.analysis.evaluation import Metrics


def with_stderr(name: str, values: ArrayLike, groups: ArrayLike, sizes: ArrayLike | None = None) -> Metrics:
    """The mean of `values` [seeds, units] per unit of size, as `name`, and its standard error.

    Units of one group, such as the chunks of an episode, are not independent, and nor are those of one seed. So the
    error is clustered both ways (Cameron, Gelbach and Miller, 2011), and never below that of either way alone.
    """
    table = np.atleast_2d(np.asarray(values, np.float64))
    weights = np.ones(table.shape[1]) if sizes is None else np.asarray(sizes, np.float64)
    if not (total := weights.sum() * len(table)):
        return {name: None, f"{name}_stderr": None}
    mean = table.sum() / total
    numbers = np.unique(groups, return_inverse=True)[1]
    cells = np.stack([np.bincount(numbers, row - mean * weights) for row in table]) / total
    by_seed, by_group = _variance(cells.sum(axis=1)), _variance(cells.sum(axis=0))
    variance = max(by_seed + by_group - _variance(cells), by_seed, by_group)
    return {name: float(mean), f"{name}_stderr": float(np.sqrt(variance)) if cells.size > 1 else None}


def _variance(residuals: NDArray[Any]) -> float:
    return float((residuals**2).sum() * residuals.size / max(residuals.size - 1, 1))
