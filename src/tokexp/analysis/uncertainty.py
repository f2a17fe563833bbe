"""A mean over seeds and held-out units, and how far it would move with other seeds and other units."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numpy.typing import ArrayLike, NDArray

from tokexp.analysis.evaluation import Metrics

RESIDUALS = "_residuals"  # ends the name of a measure's table, after that of its metric


@dataclass(frozen=True)
class Estimate:
    mean: float | None
    residuals: NDArray[np.float64]  # [seeds, groups]: how far each pulls the mean

    @staticmethod
    def of(values: ArrayLike, groups: ArrayLike, sizes: ArrayLike | None = None) -> "Estimate":
        """The mean of `values` [seeds, units] per unit of size. A group is, say, the chunks of one episode."""
        table = np.atleast_2d(np.asarray(values, np.float64))
        weights = np.ones(table.shape[1]) if sizes is None else np.asarray(sizes, np.float64)
        if not (total := weights.sum() * len(table)):
            return Estimate(None, np.zeros((1, 1)))
        mean, numbers = table.sum() / total, np.unique(groups, return_inverse=True)[1]
        return Estimate(float(mean), np.stack([np.bincount(numbers, row - mean * weights) for row in table]) / total)

    def metrics(self, name: str) -> Metrics:
        return {name: self.mean, f"{name}_stderr": standard_error(self.residuals) if self.residuals.size > 1 else None}

    def tables(self, name: str) -> dict[str, pl.DataFrame]:
        """With these, the report compares two runs group by group."""
        return {name + RESIDUALS: pl.DataFrame({f"seed_{number}": row for number, row in enumerate(self.residuals)})}


def with_stderr(name: str, values: ArrayLike, groups: ArrayLike, sizes: ArrayLike | None = None) -> Metrics:
    return Estimate.of(values, groups, sizes).metrics(name)


def standard_error(residuals: NDArray[np.float64]) -> float:
    """Of an estimate, or from the difference of two estimates' residuals, of a lead.

    Units of one group are not independent, and nor are those of one seed. So the error is clustered both ways
    (Cameron, Gelbach and Miller, 2011), and never below that of either way alone.
    """
    by_seed, by_group = _variance(residuals.sum(axis=1)), _variance(residuals.sum(axis=0))
    return float(np.sqrt(max(by_seed + by_group - _variance(residuals), by_seed, by_group)))


def _variance(residuals: NDArray[np.float64]) -> float:
    return float((residuals**2).sum() * residuals.size / max(residuals.size - 1, 1))
