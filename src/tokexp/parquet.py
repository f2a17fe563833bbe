"""Reading Parquet on the calling thread alone, which is safe in a forked process. polars would hang there."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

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


def to_numpy(column: pa.Array) -> NDArray[Any]:
    array: NDArray[Any] = column.to_numpy(zero_copy_only=False)
    return array


@contextmanager
def _open(path: Path) -> Iterator[pq.ParquetFile]:
    # As bytes, since a file's name need not be UTF-8. Buffering ahead would start Arrow's pool of readers.
    with pa.OSFile(bytes(path)) as file:
        yield pq.ParquetFile(file, pre_buffer=False)
