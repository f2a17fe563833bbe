"""Which levels get an atom of their own. Those beyond are written as jumps."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tokexp._native.actions import JUMP_DIGITS
from tokexp.actions.options import QuantizerOptions
from tokexp.actions.quantizers.transform import Levels
from tokexp.errors import InputError

Counts = NDArray[np.int64]


class LevelCensus:
    def __init__(self, options: QuantizerOptions, columns: int) -> None:
        reserved = columns * (1 + JUMP_DIGITS) + options.trim_zeros
        self._budget = (options.max_atoms or max(768, 12 * columns)) - reserved
        if self._budget < 0:
            raise InputError(
                f"quantizer.max_atoms={options.max_atoms} is too few for this data. Use at least {reserved}."
            )
        self._columns, self._reach, self._rare_share = columns, self._budget + 1, options.rare_share

    def count(self, levels: Levels) -> Counts:
        """[level, column] of a block, from as far below zero as above it."""
        reach = min(max(-int(levels.min()), int(levels.max())), self._reach)
        levels = np.clip(levels, -reach, reach)
        levels *= self._columns
        levels += reach * self._columns + np.arange(self._columns)
        return np.bincount(levels.ravel(), minlength=(2 * reach + 1) * self._columns).reshape(-1, self._columns)

    def usual(self, blocks: Iterable[Counts]) -> tuple[Counts, Counts]:
        """Each column's lowest ordinary level, and their number."""
        reach = self._reach
        counts = np.zeros((self._columns, 2 * reach + 1), np.int64)
        for block in blocks:
            counts[:, reach - len(block) // 2 :][:, : len(block)] += block.T
        # [side, column, k]: how many levels lie more than k from zero. It falls with k, so the bins that the most
        # levels lie at or beyond form a range around zero.
        beyond = np.stack([counts[:, :reach], counts[:, :reach:-1]]).cumsum(axis=2)[:, :, ::-1]
        # A level beyond every range that the budget allows is a jump in any case.
        beyond = beyond - beyond[:, :, -1:]
        rare = self._rare_share * counts.sum() / self._columns
        threshold = max(rare, np.sort(beyond, axis=None)[-self._budget - 1])
        below, above = (beyond > threshold).sum(axis=2)
        return -below, below + above + 1
