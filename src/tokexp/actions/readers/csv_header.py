"""The separator and the header of a CSV file, from its first lines. People put titles and notes above a header."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

from tokexp.actions.readers.keys import listing
from tokexp.errors import InputError

HEAD_LINES = 200
_SEPARATORS = "\t;|, "  # among equals the first wins: in "1,5;2,5" the commas are decimal marks
_NUMERIC = re.compile(r"\[?\s*[-+−]?[.,]?\d[\d.,]*([eE][-+]?\d+)?(\s*\]|(?<=[\d.])[,\s].*\])?|nan", re.IGNORECASE)
Row = tuple[int, list[str]]  # the line it ends on, and its fields


@dataclass(frozen=True)
class Layout:
    separator: str
    names: list[str]
    lines_above: int  # of the first row of data
    header: str | None  # the last of those lines


def find_layout(head: list[str], place: str) -> Layout:
    if any("\0" in line for line in head):
        raise InputError(f"{place} is not UTF-8 text: it holds zero bytes. Save it as CSV UTF-8.")
    tables = {separator: _rows(head, separator) for separator in _SEPARATORS}
    separator = max(tables, key=lambda separator: _fit(tables[separator], separator))
    rows = tables[separator]
    if not rows:
        raise InputError(f"{place} is empty. It needs a header and a row for each step.")
    width = _usual_width(rows)
    line, fields = _header_row(rows, width)
    names = [field.strip().lstrip("#").strip() for field in fields[fields[0] == "#" and len(fields) > width :]]
    if _is_data(fields) and not is_numbered(names):
        # A row further up may be data or a header of another width: it is read too, and refused by its line.
        first = next((number for number, row in rows if not row[0].startswith(("#", "sep="))), line)
        return Layout(separator, [f"column_{index + 1}" for index in range(width)], first - 1, None)
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{place}, line {line}: the header has {listing(repeated)} more than once. Rename them.")
    while not names[-1] and len(names) > width:
        names.pop()
    names = [name or f"Unnamed: {index}" for index, name in enumerate(names)]
    return Layout(separator, names, line, head[line - 1])


def is_numbered(names: list[str]) -> bool:
    """As pandas names the columns of an array."""
    return [name for name in names if name] == [str(index) for index in range(_filled(names))]


def _rows(lines: list[str], separator: str) -> list[Row]:
    """Without empty rows."""
    reader = csv.reader(
        map(str.strip, lines) if separator == " " else lines, delimiter=separator, skipinitialspace=True
    )
    return [(reader.line_num, fields) for fields in reader if "".join(fields).strip()]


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
    """Whether one is a number or a [list of numbers]."""
    return any(_NUMERIC.fullmatch(field.strip()) for field in fields)
