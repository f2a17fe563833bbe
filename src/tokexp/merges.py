"""The merge table: the same columns for every family.

Training and analysis work on a polars frame. A tokenizer holds plain arrays, since a fork loses polars' thread pool.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import numpy.ma  # polars loads it at the first conversion of an array, which would count as training time
from numpy.typing import NDArray

from tokexp.errors import reading

if TYPE_CHECKING:
    import polars as pl

_NUMBERS = ("token", "left", "right", "offset", "count", "gain")
SCHEMA: dict[Any, Any] = dict.fromkeys(_NUMBERS, int) | {"stage": str}
PHRASE_STAGE = "phrases"  # its rules may cross the boundaries that other rules stay inside
NULL = -1  # in the arrays; no column holds a negative number

Merges: TypeAlias = "MergeTable | pl.DataFrame"


@dataclass(frozen=True, eq=False)
class MergeTable:
    """A row for each rule, in the order of their rank."""

    token: NDArray[np.int64]
    left: NDArray[np.int64]
    right: NDArray[np.int64]
    offset: NDArray[np.int64]  # null for adjacent rules
    count: NDArray[np.int64]  # what the rule was ranked by; null where a file does not say
    gain: NDArray[np.int64]  # tokens that it saved in training; null likewise
    stage: NDArray[np.object_]

    @staticmethod
    def of(merges: Merges) -> MergeTable:
        if isinstance(merges, MergeTable):
            return merges
        numbers = (merges[name].fill_null(NULL).to_numpy() for name in _NUMBERS)
        return MergeTable._from_columns(numbers, merges["stage"].to_list())

    @staticmethod
    def empty() -> MergeTable:
        return MergeTable._from_columns((np.empty(0, np.int64) for _ in _NUMBERS), [])

    @staticmethod
    def read(path: Path) -> MergeTable:
        from tokexp import parquet

        with reading(path):
            *numbers, stage = parquet.read_columns(path, list(SCHEMA))
            return MergeTable._from_columns((parquet.integers(column, NULL) for column in numbers), stage.to_pylist())

    @staticmethod
    def _from_columns(numbers: Iterable[NDArray[Any]], stage: list[str]) -> MergeTable:
        columns: list[NDArray[Any]] = [column.astype(np.int64, casting="safe") for column in numbers]
        columns.append(np.fromiter(stage, object, len(stage)))
        return MergeTable(*columns)

    def __len__(self) -> int:
        return len(self.token)

    def __reduce__(self) -> tuple[Any, ...]:
        return MergeTable, tuple(getattr(self, name) for name in SCHEMA)  # without the frame

    def filter(self, keep: NDArray[np.bool_]) -> MergeTable:
        return MergeTable(*(getattr(self, name)[keep] for name in SCHEMA))

    def counts_from(self, first_token: int) -> bool:
        """Whether the rules take consecutive ids from this one on."""
        return np.array_equal(self.token, first_token + np.arange(len(self)))

    def is_same(self, merges: Merges) -> bool:
        """Whether `merges` is this very table, or the frame that it gave out."""
        return merges is self or merges is vars(self).get("frame")

    @cached_property
    def frame(self) -> pl.DataFrame:
        import polars as pl

        columns = {name: getattr(self, name) for name in SCHEMA} | {"stage": self.stage.tolist()}
        return pl.DataFrame(columns, SCHEMA).with_columns(pl.col(pl.Int64).replace(NULL, None))


def from_rows(rows: NDArray[np.int64], first_token: int, stage: str, *, adjacent: bool) -> pl.DataFrame:
    """The table of a native trainer's (left, right, offset, count, gain) rows."""
    import polars as pl

    left, right, offset, count, gain = rows.T
    columns = [first_token + np.arange(len(rows)), left, right, None if adjacent else offset, count, gain, stage]
    return pl.DataFrame(
        [
            pl.Series(name, [column], dtype).new_from_index(0, len(rows))
            if column is None or isinstance(column, str)
            else pl.Series(name, column, dtype)
            for (name, dtype), column in zip(pl.Schema(SCHEMA).items(), columns, strict=True)
        ]
    )


def concat(tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
    import polars as pl

    return pl.concat([pl.DataFrame(schema=SCHEMA), *tables], rechunk=True)
