"""Episodes from a table with a row for each step."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tokexp.actions.options import ActionData
from tokexp.actions.readers import columns
from tokexp.actions.readers.recording import Recording, require_room
from tokexp.corpus import Ends, ends_of
from tokexp.errors import InputError, reading

logger = logging.getLogger(__name__)


def read_parquet(path: Path, data: ActionData) -> Recording:
    place = str(path)
    with reading(path, "a Parquet file"):
        table = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        schema = table.collect_schema()
        episode = columns.episode_column(schema, data, place)
        chosen = columns.named_columns(schema, data, place) or columns.columns_of_one_stem(
            [name for name in schema if name != episode and not columns.is_bookkeeping(name)],
            [name for name, dtype in schema.items() if holds_numbers(dtype)],
            place,
        )
        needed = [name for name in schema if name in chosen or name == episode or columns.is_step_order(name)]
        require_room((table.select(pl.len()).collect().item(), len(needed)), 8, path)
        frame = table.select(pl.nth([schema.names().index(name) for name in needed])).collect()
    return from_table(frame, chosen, episode, place)


def holds_numbers(dtype: Any) -> bool:
    return bool((dtype.inner if isinstance(dtype, pl.List | pl.Array) else dtype).is_numeric())


def from_table(
    frame: pl.DataFrame, chosen: Sequence[str], episode: str | None, place: str, lines: NDArray[Any] | None = None
) -> Recording:
    """Episodes come in the order of their first rows, and steps in the order of the table."""
    if frame.is_empty():
        raise InputError(f"{place} has no rows. It needs a row for each step.")
    blocks = [_matrix(frame[name], place, lines) for name in chosen]
    names = tuple(
        f"{name}[{index}]" if frame[name].dtype.is_nested() else name
        for name, block in zip(chosen, blocks, strict=True)
        for index in range(block.shape[1])
    )
    values, ends, labels = np.hstack(blocks), ends_of([len(frame)]), None
    order = np.arange(len(frame))
    if episode is not None:
        known = frame[episode].fill_nan(None) if frame[episode].dtype.is_float() else frame[episode]
        if known.has_nulls():
            where = _row(place, lines, known.is_null().arg_true()[0])
            raise InputError(f"{where}: {episode} is empty. Give every row its episode.")
        groups = frame[episode].alias("label").to_frame().with_row_index().group_by("label", maintain_order=True).all()
        order = groups["index"].explode().to_numpy()
        values, ends, labels = values[order], ends_of(groups["index"].list.len().to_numpy()), groups["label"].to_list()
    _warn_of_steps_back(frame, order, ends, place, lines)
    is_vector = len(chosen) == 1 and frame[chosen[0]].dtype.is_nested()
    return Recording(place, values, ends, None if is_vector else names, labels, None if lines is None else lines[order])


def _row(place: str, lines: NDArray[Any] | None, row: int) -> str:
    return f"{place}, row {row}" if lines is None else f"{place}, line {lines[row]}"


def _matrix(column: pl.Series, place: str, lines: NDArray[Any] | None) -> NDArray[Any]:
    """[rows, values in a row], with NaN for what is missing."""
    rows, width = len(column), 1
    if isinstance(column.dtype, pl.List | pl.Array):
        sizes = (column.list.len() if isinstance(column.dtype, pl.List) else column.arr.len()).fill_null(0)
        width = sizes.mode().sort()[-1]
        if (ragged := (sizes != width).arg_true()).len() or not width:
            row = ragged[0] if width else 0
            raise InputError(
                f"{_row(place, lines, row)}: {column.name} is ragged or empty, with {sizes[row]} values where most "
                f"rows have {width}. Give every step the same number, with NaN for dimensions that a robot lacks."
            )
        column = column.explode()
    if not (column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null)):
        raise InputError(
            f"{place}: {column.name} holds {column.dtype}, not numbers. Set data.columns to other columns."
        )
    return column.cast(pl.Float32 if column.dtype == pl.Float32 else pl.Float64).to_numpy().reshape(rows, width)


def _warn_of_steps_back(
    frame: pl.DataFrame, order: NDArray[Any], ends: Ends, place: str, lines: NDArray[Any] | None
) -> None:
    for column in frame:
        if columns.is_step_order(column.name) and (column.dtype.is_numeric() or column.dtype.is_temporal()):
            ordered = column.gather(order)
            falls = np.setdiff1d((ordered < ordered.shift()).arg_true().to_numpy(), ends)
            if falls.size:
                logger.warning(
                    f"{_row(place, lines, order[falls[0]])}: {column.name} goes back within an episode. Rows are "
                    "taken in the order of the file: sort them, or set data.episode_column if a new episode starts."
                )
                return
