"""Reading Parquet on the calling thread alone, which is safe in a forked process. polars would hang there."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray


def read_metadata(path: Path) -> dict[bytes, bytes]:
    with _open(path) as file:
        return dict(file.metadata.metadata or {})


def read_columns(path: Path, names: Sequence[str]) -> list[pa.Array]:
    with _open(path) as file:
        if missing := [name for name in names if name not in file.schema_arrow.names]:
            raise ValueError(f"it has no column {missing[0]}")
        table = file.read(names, use_threads=False)
    table.validate(full=True)
    return [table[name].combine_chunks() for name in names]


def integers(column: pa.Array, null: int | None = None) -> NDArray[Any]:
    """Nulls are refused, unless a value stands for them. Arrow's own to_numpy imports pandas wherever that exists."""
    if not pa.types.is_integer(column.type):
        raise ValueError(f"it holds {column.type} where integers belong")
    validity, data = column.buffers()
    rows = slice(column.offset, column.offset + len(column))
    values = np.frombuffer(data or b"", str(column.type), rows.stop)[rows]
    if not column.null_count:
        return values
    if null is None:
        raise ValueError("it holds nulls where integers belong")
    return np.where(np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[rows], values, null)


@contextmanager
def _open(path: Path) -> Iterator[pq.ParquetFile]:
    # As bytes, since a file's name need not be UTF-8. Buffering ahead would start Arrow's pool of readers.
    with pa.OSFile(bytes(path)) as file:
        yield pq.ParquetFile(file, pre_buffer=False)
