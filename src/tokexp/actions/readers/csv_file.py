"""CSV files as people and spreadsheets save them. Cells stay text until their column is chosen."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import polars as pl

from tokexp import limits
from tokexp.actions.options import ActionData
from tokexp.actions.readers import columns
from tokexp.actions.readers.csv_numbers import TextTable, looks_numeric
from tokexp.actions.readers.keys import listing
from tokexp.actions.readers.recording import Recording
from tokexp.actions.readers.tables import from_table
from tokexp.errors import InputError, reading

_SEPARATORS = "\t;|, "  # among equals the first wins: in "1,5;2,5" the commas are decimal marks
_HEAD_LINES = 200
_BATCH_ROWS = 20_000
Row = tuple[int, list[str]]  # the line it ends on, and its fields


@dataclass(frozen=True)
class _Layout:
    separator: str
    names: list[str]
    lines_above: int  # of the first row of data
    has_header: bool


def read_csv(path: Path, data: ActionData) -> Recording:
    place = str(path)
    with reading(path, "a CSV file"), path.open(encoding="utf-8-sig", newline="") as file:
        limits.require_memory(4 * path.stat().st_size, f"Reading {path}", "Split it, or convert it to Parquet.")
        try:
            head = list(islice(file, _HEAD_LINES))
            layout = _find_layout(head, place)
            body = _rows(chain(head[layout.lines_above :], file), layout.separator, place, layout.lines_above)
            cells = _read_cells(body, layout, place)
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text ({error.reason}). Save it as CSV UTF-8.") from None
    names = layout.names
    episode = columns.episode_column(names, data, place)
    chosen = columns.named_columns(names, data, place) or _detect_columns(cells, layout, episode)
    bookkeeping = [name for name in names if columns.is_bookkeeping(name) and name not in chosen]
    cells.refuse_summary_rows(bookkeeping)
    table = {name: cells.numbers_or_null(name) for name in bookkeeping if columns.is_step_order(name)}
    table |= {episode: cells.labels(episode)} if episode is not None else {}
    table |= cells.numbers(chosen)
    return from_table(pl.DataFrame(table), chosen, episode, place, cells.lines)


def _rows(lines: Iterable[str], separator: str, place: str, lines_above: int = 0, strict: bool = True) -> Iterator[Row]:
    """Without empty rows and # comments."""
    if separator == " ":
        lines = map(str.strip, lines)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    try:
        for fields in reader:
            if "".join(fields).strip() and not (strict and re.match(r"#(\s|$)", fields[0])):
                yield lines_above + reader.line_num, fields
    except csv.Error as error:
        raise InputError(
            f"{place}, line {lines_above + reader.line_num}: {error}. Check its quotes, and that the file is whole."
        ) from None


def _find_layout(head: list[str], place: str) -> _Layout:
    if any("\0" in line for line in head):
        raise InputError(f"{place} is not UTF-8 text: it holds zero bytes. Save it as CSV UTF-8.")
    tables = {separator: list(_rows(head, separator, place, strict=False)) for separator in _SEPARATORS}
    separator = max(tables, key=lambda separator: _fit(tables[separator], separator))
    rows = tables[separator]
    if not rows:
        raise InputError(f"{place} is empty. It needs a header and a row for each step.")
    width = _usual_width(rows)
    line, fields = _header_row(rows, width)
    names = [field.strip().lstrip("#").strip() for field in fields[fields[0] == "#" and len(fields) > width :]]
    is_numbered = [name for name in names if name] == [str(index) for index in range(_filled(names))]
    if _is_data(fields) and not is_numbered:
        # A row further up may be data or a header of another width: it is read too, and refused by its line.
        first = next((number for number, row in rows if not row[0].startswith(("#", "sep="))), line)
        return _Layout(separator, [f"column_{index + 1}" for index in range(width)], first - 1, has_header=False)
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{place}, line {line}: the header has {listing(repeated)} more than once. Rename them.")
    while not names[-1] and len(names) > width:
        names.pop()
    names = [name or f"Unnamed: {index}" for index, name in enumerate(names)]
    return _Layout(separator, names, line, has_header=not is_numbered)


def _header_row(rows: list[Row], width: int) -> Row:
    """The first row that fills the table's width, which titles and notes do not. With no header, it is data."""
    filled = max(_filled(fields) for _, fields in rows if len(fields) == width)
    first_data = next(
        (
            index
            for index, (_, fields) in enumerate(rows)
            if len(fields) == width and _is_data(fields) and (2 * _filled(fields) > filled or _is_data(fields[:1]))
        ),
        0,
    )
    above = [row for row in rows[:first_data] if 2 * _filled(row[1]) > filled and not _is_data(row[1])]
    return min(above or [rows[first_data]], key=lambda row: (abs(_filled(row[1]) - filled), row[1][0].startswith("#")))


def _usual_width(rows: list[Row]) -> int:
    widths = [len(fields) for _, fields in rows if _is_data(fields)] or [len(fields) for _, fields in rows]
    return Counter(widths).most_common(1)[0][0]


def _fit(rows: list[Row], separator: str) -> tuple[bool, int, bool]:
    """How well a separator does: it splits the data evenly, and as many rows as possible, the header among them."""
    width = _usual_width(rows) if rows else 1
    even = [fields for _, fields in rows if len(fields) == width]
    splits = width > 1 and 2 * len(even) >= sum(_is_data(fields) for _, fields in rows) and any(map(_is_data, even))
    is_fallback = separator == "," and not splits
    return splits, len(even) if splits and separator != " " else 0, is_fallback


def _filled(fields: list[str]) -> int:
    return sum(1 for field in fields if field.strip())


def _is_data(fields: list[str]) -> bool:
    return any(map(looks_numeric, fields))


def _read_cells(rows: Iterator[Row], layout: _Layout, place: str) -> TextTable:
    width = len(layout.names)
    frames, lines = [], []
    while batch := list(islice(rows, _BATCH_ROWS)):
        for line, fields in batch:
            if len(fields) < width or "".join(fields[width:]).strip():
                raise InputError(
                    f"{place}, line {line} has {len(fields)} fields where the table has {width}, with "
                    f"{layout.separator!r} between them. Mend or remove the line; the file may be cut short."
                )
            lines.append(line)
        by_column = zip(layout.names, zip(*(fields for _, fields in batch), strict=False), strict=False)
        frames.append(
            pl.DataFrame({name: pl.Series(text, dtype=pl.String).str.strip_chars() for name, text in by_column})
        )
    if not frames:
        raise InputError(f"{place} has no rows below its header. It needs a row for each step.")
    text = pl.concat(frames)
    return TextTable(
        place,
        layout.separator,
        pl.DataFrame([column.replace("", None) for column in text]),
        pl.Series(lines).to_numpy(),
    )


def _detect_columns(cells: TextTable, layout: _Layout, episode: str | None) -> list[str]:
    names = [name for name in layout.names if name != episode and not columns.is_bookkeeping(name)]
    numbers = {name: cells.numbers_or_null(name) for name in names}
    numeric = [name for name in names if numbers[name].count()]
    if not layout.has_header and (rising := [name for name in numeric if _rises(numbers[name])]):
        others = [name for name in numeric if name not in rising]
        raise InputError(
            f"{cells.place} does not name its columns, and {listing(rising)} never falls, as time and indices do. "
            f"Add a header, or name the actions, such as {columns.columns_override(others or rising)}."
        )
    return columns.columns_of_one_stem(names, numeric, cells.place)


def _rises(numbers: pl.Series) -> bool:
    return numbers.is_sorted() and numbers.n_unique() > 1
