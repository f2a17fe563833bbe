"""Episodes from a table with a row for each step. The table may be several like files, back to back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tokexp.actions.readers import columns
from tokexp.actions.readers.episode_ends import cut_by_marks, may_cut
from tokexp.actions.readers.recording import Recording
from tokexp.corpus import Ends, ends_of, lengths_of, starts_of
from tokexp.errors import InputError

FRAME = "frame_index"
Locate = Callable[[int], str]


@dataclass(frozen=True)
class Rows:
    """Where each row of a table stands."""

    files: Sequence[Path]
    ends: Ends  # of each file's rows
    lines: NDArray[Any] | None = None  # in text files

    @property
    def place(self) -> str:
        return f"{self.files[0]}" + " or a file beside it" * (len(self.files) > 1)

    def locate(self, row: int) -> str:
        file = int(np.searchsorted(self.ends, row, side="right"))
        within = f"row {row - starts_of(self.ends)[file]}" if self.lines is None else f"line {self.lines[row]}"
        return f"{self.files[file]}, {within}"


@dataclass(frozen=True)
class Table:
    values: NDArray[Any]  # [rows, D], with NaN for what is missing
    names: tuple[str, ...] | None  # of the dimensions
    index: dict[str, pl.Series]  # the columns that tell of episodes, time and order
    rows: Rows


def from_table(table: Table, marks: columns.Marks, notes: Sequence[str] = ()) -> Recording:
    """Episodes come in the order of their first rows, and steps in the order of the table."""
    rows, notes = table.rows, list(notes)
    if not lengths_of(rows.ends).all():
        raise InputError(f"{rows.place} has no rows. It needs a row for each step.")
    order, labels = None, None
    if marks.episode is None or table.index[marks.episode].dtype == pl.Boolean:
        ends = _cut_files(table, [marks.episode] if marks.episode else marks.others, notes)
    else:
        order, ends = group_rows(_known(table.index[marks.episode], rows), rows.ends)
    firsts = starts_of(ends) if order is None else order[starts_of(ends)]
    file_of = np.searchsorted(rows.ends, firsts, side="right")
    numbers = np.arange(len(ends)) - np.searchsorted(file_of, file_of)
    if marks.episode is not None and (named := table.index[marks.episode].gather(firsts)).dtype != pl.Boolean:
        labels, whole = named.to_list(), whole_or_null(named)
        numbers = numbers if whole.has_nulls() else whole.to_numpy()
    index = {name: column if order is None else column.gather(order) for name, column in table.index.items()}
    frames = whole_or_null(index[FRAME]) if FRAME in index else None
    return Recording(
        rows.place,
        table.values if order is None else table.values[order],
        ends,
        table.names,
        labels,
        rows.lines if rows.lines is None or order is None else rows.lines[order],
        notes=notes + _steps_back(index, order, ends, rows),
        files=list(map(str, rows.files)),
        file_of=file_of,
        numbers=numbers,
        frames=None if frames is None or frames.has_nulls() or _count_from_zero(frames, ends) else frames.to_numpy(),
    )


def group_rows(labels: pl.Series, file_ends: Ends) -> tuple[NDArray[Any] | None, Ends]:
    """An order in which each file's rows of one label lie together, or None if they do already, and their ends."""
    ends = np.union1d(ends_of(labels.rle().struct["len"].to_numpy()), file_ends)
    runs = pl.DataFrame({"file": np.searchsorted(file_ends, ends), "label": labels.gather(ends - 1)})
    if not runs.is_duplicated().any():
        return None, ends
    first_run = runs.select(pl.int_range(pl.len()).alias("run"), "file", "label").select(
        pl.col("run").min().over("file", "label")
    )
    groups = np.repeat(first_run["run"].to_numpy(), lengths_of(ends))
    sizes = np.bincount(groups)
    return np.argsort(groups, kind="stable"), ends_of(sizes[sizes > 0])


def whole_or_null(column: pl.Series) -> pl.Series:
    if not (column.dtype.is_numeric() or column.dtype == pl.String):
        return pl.repeat(None, len(column), dtype=pl.Int64, eager=True)
    numbers = column.cast(pl.Int64, strict=False)
    return numbers.set((numbers != column).fill_null(False), None) if column.dtype.is_float() else numbers


def _count_from_zero(frames: pl.Series, ends: Ends) -> bool:
    starts, numbers = starts_of(ends), frames.to_numpy()
    rises = numbers[1:] > numbers[:-1]
    rises[starts[1:] - 1] = True
    return bool(rises.all() and not numbers[starts].any() and (numbers[ends - 1] == lengths_of(ends) - 1).all())


def _known(labels: pl.Series, rows: Rows) -> pl.Series:
    if (labels := labels.fill_nan(None) if labels.dtype.is_float() else labels).has_nulls():
        where = rows.locate(labels.is_null().arg_true()[0])
        raise InputError(f"{where}: {labels.name} is empty. Give every row its episode.")
    return labels


def _cut_files(table: Table, names: Sequence[str], notes: list[str]) -> Ends:
    rows = table.rows
    # A flag is often left empty where it is not set.
    marks = {name: table.index[name].fill_null(strategy="zero").to_numpy() for name in names}
    suspects = np.zeros(len(rows.files), bool)
    for name, array in marks.items():
        suspects |= may_cut(name, array, rows.ends)
    ends, starts = [rows.ends], starts_of(rows.ends)
    for file in np.flatnonzero(suspects).tolist():
        start, end = starts[file], rows.ends[file]
        cut = cut_by_marks(
            {name: array[start:end] for name, array in marks.items()}, end - start, str(rows.files[file])
        )
        ends.append(start + cut.ends)
        notes += cut.notes
    return np.unique(np.concatenate(ends))


def _steps_back(index: dict[str, pl.Series], order: NDArray[Any] | None, ends: Ends, rows: Rows) -> list[str]:
    for name, column in index.items():
        if columns.is_step_order(name) and (column.dtype.is_numeric() or column.dtype.is_temporal()):
            falls = np.setdiff1d((column[1:] < column[:-1]).arg_true().to_numpy() + 1, ends)
            if falls.size:
                return [
                    f"has steps out of order. In {rows.locate(falls[0] if order is None else order[falls[0]])}: "
                    f"{name} goes back within an episode. Rows are taken in the order of the file: sort them, or set "
                    "data.episode_column if a new episode starts."
                ]
    return []


def holds_numbers(dtype: Any) -> bool:
    while isinstance(dtype, pl.List | pl.Array):
        dtype = dtype.inner
    return bool(dtype.is_numeric())


def side_by_side(chosen: Sequence[pl.Series], locate: Locate) -> tuple[NDArray[Any], tuple[str, ...] | None]:
    """The values of these columns, and the names of their dimensions."""
    flats = [_numbers(column, locate) for column in chosen]
    rows = len(chosen[0])
    widths = [len(flat) // rows for flat in flats]
    is_narrow = all(flat.dtype == pl.Float32 for flat in flats)
    values = np.empty((rows, sum(widths)), np.float32 if is_narrow else np.float64)
    for flat, width, end in zip(flats, widths, accumulate(widths), strict=True):  # so that one is copied at a time
        values[:, end - width : end] = flat.to_numpy().reshape(rows, width)
    names = tuple(
        f"{column.name}[{index}]" if column.dtype.is_nested() else column.name
        for column, width in zip(chosen, widths, strict=True)
        for index in range(width)
    )
    return values, None if len(chosen) == 1 and chosen[0].dtype.is_nested() else names


def flattened(column: pl.Series, locate: Locate) -> pl.Series:
    """The values of lists of any depth, which must be of one shape."""
    rows = len(column)
    while isinstance(column.dtype, pl.List | pl.Array):
        sizes = (column.list.len() if isinstance(column.dtype, pl.List) else column.arr.len()).fill_null(0)
        if sizes.min() != sizes.max() or not sizes[0]:
            width = sizes.mode().sort()[-1]
            at = (sizes != width).arg_true()[0] if width else 0
            raise InputError(
                f"{locate(at * rows // len(column))}: {column.name} is ragged or empty, with {sizes[at]} values where "
                f"most rows have {width}. Give every step the same number, with NaN for dimensions that a robot lacks."
            )
        column = column.explode()
    return column


def _numbers(column: pl.Series, locate: Locate) -> pl.Series:
    flat = flattened(column, locate)
    if not (flat.dtype.is_numeric() or flat.dtype in (pl.Boolean, pl.Null)):
        raise InputError(
            f"{locate(0)}: {flat.name} holds {flat.dtype}, not numbers. Set data.columns to other columns."
        )
    return flat.cast(pl.Float32 if flat.dtype == pl.Float32 else pl.Float64)
