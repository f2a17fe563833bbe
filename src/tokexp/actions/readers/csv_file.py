"""CSV files of steps: which of their columns to take."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from tokexp import limits
from tokexp.actions.options import ActionData
from tokexp.actions.readers import columns
from tokexp.actions.readers.csv_body import read_fields, read_layout
from tokexp.actions.readers.csv_header import Layout, is_numbered
from tokexp.actions.readers.csv_numbers import Fields
from tokexp.actions.readers.keys import listing
from tokexp.actions.readers.recording import Recording
from tokexp.actions.readers.tables import Rows, Table, from_table, side_by_side
from tokexp.corpus import starts_of
from tokexp.errors import InputError, reading, refuse_lfs_pointer
from tokexp.sources.sharing import shared


def read_csv(path: Path, data: ActionData, *more: Path) -> Recording:
    """`more` have the same header."""
    layout, marks, fields = shared(("fields", path), lambda: _read_text([path, *more], data))
    chosen = columns.named_columns(layout.names, data, str(path)) or _detect_columns(fields, layout, marks)
    bookkeeping = [name for name in layout.names if columns.is_bookkeeping(name) and name not in chosen]
    fields.refuse_summary_rows(bookkeeping)
    index = {name: fields.numbers_or_null(name) for name in bookkeeping if columns.is_step_order(name)}
    index |= {name: fields.labels(name) if name == marks.episode else fields.marks(name) for name in marks.names}
    table = Table(*side_by_side(fields.numbers(chosen), fields.rows.locate), index, fields.rows)
    return from_table(table, marks, columns.notes_on_columns(chosen, layout.names, data))


def _read_text(paths: Sequence[Path], data: ActionData) -> tuple[Layout, columns.Marks, Fields]:
    with reading(path := paths[0], "a CSV file"):
        refuse_lfs_pointer(path)
        limits.require_memory(2 * path.stat().st_size, f"Reading {path}", "Split it, or convert it to Parquet.")
        try:
            layout = read_layout(path)
            marks = columns.find_marks(layout.names, data, str(path))
            # Between semicolons a point may group thousands, which only the text shows.
            as_text = [name for name in layout.names if layout.separator == ";" or name == marks.episode]
            return layout, marks, read_fields(paths, layout, as_text)
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text ({error.reason}). Save it as CSV UTF-8.") from None


def _detect_columns(fields: Fields, layout: Layout, marks: columns.Marks) -> list[str]:
    names, place = columns.candidates(layout.names, marks), fields.rows.place
    numbers = {name: fields.numbers_or_null(name) for name in names}
    numeric = [name for name in names if numbers[name].count()]
    is_named = layout.header is not None and not is_numbered([it for it in names if not it.startswith("Unnamed")])
    if not is_named and (rising := [name for name in numeric if _rises(numbers[name], fields.rows)]):
        others = [name for name in numeric if name not in rising]
        raise InputError(
            f"{place} does not name its columns, and {listing(rising)} never falls, as time and indices do. "
            f"Add a header, or name the actions, such as {columns.columns_override(others or rising)}."
        )
    return columns.columns_of_one_stem(names, numeric, place)


def _rises(numbers: pl.Series, rows: Rows) -> bool:
    """In any of the files."""
    changes, starts = np.diff(numbers.to_numpy(), prepend=0), starts_of(rows.ends)
    changes[starts] = 0
    return bool(((np.minimum.reduceat(changes, starts) >= 0) & (np.maximum.reduceat(changes, starts) > 0)).any())
