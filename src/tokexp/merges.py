"""The merge table: the same columns for every family."""

from collections.abc import Iterable

import numpy as np
import numpy.ma  # polars loads it at the first conversion of an array, which would count as training time
import polars as pl
from numpy.typing import NDArray

SCHEMA = pl.Schema(
    {
        "token": pl.Int64(),
        "left": pl.Int64(),
        "right": pl.Int64(),
        "offset": pl.Int64(),  # null for adjacent rules
        "count": pl.Int64(),  # what the rule was ranked by; null where a file does not say
        "gain": pl.Int64(),  # tokens that it saved in training; null likewise
        "stage": pl.String(),
    }
)


def from_rows(rows: NDArray[np.int64], first_token: int, stage: str, *, adjacent: bool) -> pl.DataFrame:
    """The table of a native trainer's (left, right, offset, count, gain) rows."""
    left, right, offset, count, gain = rows.T
    columns = [first_token + np.arange(len(rows)), left, right, None if adjacent else offset, count, gain, stage]
    return pl.DataFrame(
        [
            pl.Series(name, [column], dtype).new_from_index(0, len(rows))
            if column is None or isinstance(column, str)
            else pl.Series(name, column, dtype)
            for (name, dtype), column in zip(SCHEMA.items(), columns, strict=True)
        ]
    )


def concat(tables: Iterable[pl.DataFrame]) -> pl.DataFrame:
    return pl.concat([SCHEMA.to_frame(), *tables], rechunk=True)
