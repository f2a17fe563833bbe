"""The fields of CSV files as people and spreadsheets save them. Arrow reads the rows, of many files in one call."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import csv as arrow

from tokexp.actions.readers.csv_header import HEAD_LINES, Layout, find_layout, is_numbered
from tokexp.actions.readers.csv_numbers import Fields
from tokexp.actions.readers.tables import Rows
from tokexp.corpus import ends_of, starts_of
from tokexp.errors import InputError
from tokexp.sources.digests import opened

BLOCK_BYTES = 2**22  # text is several times the size of its numbers, so it is never held whole
_COMMENT = r"^\s*#(\s|$)"


@dataclass(frozen=True)
class _Piece:
    """Whole lines below a header."""

    file: int
    first_line: int
    lines: int
    text: bytes


def read_layout(path: Path) -> Layout:
    with _open(path) as file:
        return find_layout(list(islice(file, HEAD_LINES)), str(path))


def read_fields(paths: Sequence[Path], layout: Layout, as_text: Sequence[str]) -> Fields:
    """Of files with this layout. Columns that hold only plain numbers become numbers, but for those `as_text`."""
    lines: list[Any] = []
    frames, counts = [], np.zeros(len(paths), np.int64)
    for pieces in _blocks(paths, layout):
        frame, rows = _read_block(pieces, paths, layout, as_text)
        np.add.at(counts, [piece.file for piece in pieces], np.diff(rows.ends, prepend=0))
        frames.append(frame)
        lines.append(rows.lines)
    if not counts.all():
        raise InputError(f"{paths[int(counts.argmin())]} has no rows below its header. It needs a row for each step.")
    whole = pl.concat(frames, how="vertical_relaxed", rechunk=False)
    named = {name: column.alias(name) for name, column in zip(layout.names, whole, strict=True)}
    return Fields(named, Rows(paths, ends_of(counts), np.concatenate(lines)), layout.separator)


def _open(path: Path) -> io.TextIOWrapper:
    return io.TextIOWrapper(opened(path), encoding="utf-8-sig")


def _blocks(paths: Sequence[Path], layout: Layout) -> Iterator[list[_Piece]]:
    block, size = [], 0
    for piece in (piece for number in range(len(paths)) for piece in _pieces(paths, number, layout)):
        block.append(piece)
        if (size := size + len(piece.text)) >= BLOCK_BYTES:
            yield block
            block, size = [], 0
    if block:
        yield block


def _pieces(paths: Sequence[Path], number: int, layout: Layout) -> Iterator[_Piece]:
    line, size = layout.lines_above + 1, min(paths[number].stat().st_size, BLOCK_BYTES)
    with _open(paths[number]) as file:
        above = list(islice(file, layout.lines_above))
        start = file.readline()
        if number and not _has_layout(above, start, layout):
            raise InputError(f"{paths[number]} has another header than {paths[0]}. Read them apart.")
        while text := start + file.read(size) + file.readline():
            while text.count('"') % 2 and (more := file.read(len(text)) + file.readline()):  # within a quoted field
                text += more
            body = text.encode() if text.endswith("\n") else text.encode() + b"\n"
            yield _Piece(number, line, count := body.count(b"\n"), body)
            line, start = line + count, ""


def _has_layout(above: list[str], start: str, layout: Layout) -> bool:
    if layout.header is None:
        return not above and not is_numbered(start.strip().split(layout.separator))
    return len(above) == layout.lines_above and above[-1] == layout.header


def _read_block(
    pieces: list[_Piece], paths: Sequence[Path], layout: Layout, as_text: Sequence[str]
) -> tuple[pl.DataFrame, Rows]:
    """The steps, without empty rows and comments, and where each stands."""
    counts = [piece.lines for piece in pieces]
    offsets = np.array([piece.first_line for piece in pieces]) - starts_of(ends := ends_of(counts))
    numbers = (np.arange(ends[-1]) + np.repeat(offsets, counts)).astype(np.uint32)
    lines = Rows([paths[piece.file] for piece in pieces], ends, numbers)
    body = _unpadded(b"".join(piece.text for piece in pieces), layout.separator.encode())
    last_lines = _last_lines(body, lines, layout)
    table, odd = _parse(body, layout, as_text)
    if odd:
        table, _ = _parse(_mended(body, odd, last_lines, lines, layout), layout, as_text)
    frame = pl.DataFrame(table.rename_columns([str(index) for index in range(table.num_columns)]), nan_to_null=False)
    frame = frame.with_columns((~pl.selectors.numeric()).cast(pl.String).str.strip_chars().replace("", None))
    is_step = ~pl.all_horizontal(pl.all().is_null())
    if frame.dtypes[0] == pl.String:
        is_step &= ~pl.first().str.contains(_COMMENT).fill_null(False)
    kept = frame.select(is_step).to_series()
    last_lines = last_lines[kept.to_numpy()]
    return frame.filter(kept), Rows(lines.files, np.searchsorted(last_lines, ends), numbers[last_lines])


def _unpadded(body: bytes, separator: bytes) -> bytes:
    if separator == b" ":  # columns that are aligned with any number of spaces
        return re.sub(rb"(?m)^[ \t]+|[ \t]+$|(?<= ) +", b"", body)
    if b'"' in body and b' "' in body:  # Arrow takes a quote for text unless the field starts with it
        return re.sub(rb"(?m)(^|" + re.escape(separator) + rb') +"', rb'\1"', body)
    return body


def _parse(body: bytes, layout: Layout, as_text: Sequence[str]) -> tuple[Any, list[Any]]:
    """A row for every record, empty ones too, and those that it leaves out since they have another width."""
    odd: list[Any] = []

    def set_aside(row: Any) -> str:
        odd.append(row)
        return "skip"

    types = dict.fromkeys(as_text, pa.string())
    table = arrow.read_csv(
        pa.py_buffer(body),
        arrow.ReadOptions(column_names=layout.names, use_threads=False),  # with threads it numbers no rows
        arrow.ParseOptions(
            delimiter=layout.separator, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=set_aside
        ),
        arrow.ConvertOptions(column_types=types, null_values=[""], true_values=[], false_values=[]),
        pa.system_memory_pool(),  # Arrow's own keeps what is freed
    )
    return table, odd


def _last_lines(body: bytes, lines: Rows, layout: Layout) -> NDArray[np.int64]:
    """The line of the body on which each record ends. Arrow would let an open quote swallow the rows below it."""
    if b'"' not in body or all(line.count(b'"') % 2 == 0 for line in io.BytesIO(body)):
        return np.arange(lines.ends[-1])
    reader = csv.reader(map(bytes.decode, io.BytesIO(body)), delimiter=layout.separator, strict=True)
    try:
        return np.array([reader.line_num - 1 for _ in reader])
    except csv.Error as error:
        where = lines.locate(reader.line_num - 1)
        raise InputError(f"{where}: {error}. Check its quotes, and that the file is whole.") from None


def _mended(body: bytes, odd: list[Any], last_lines: NDArray[np.int64], lines: Rows, layout: Layout) -> bytes:
    """Without the comments and the empty fields that gave rows another width. Any other cause is a fault."""
    text, separator = body.split(b"\n"), layout.separator
    for row in odd:
        line, spare = last_lines[row.number - 1], row.actual_columns - row.expected_columns
        if re.match(_COMMENT, row.text.partition(separator)[0]) or not row.text.replace(separator, "").strip():
            text[line] = b""
        elif spare > 0 and not "".join(row.text.rsplit(separator, spare)[1:]).replace('""', "").strip():
            text[line] = text[line].rsplit(separator.encode(), spare)[0]
        else:
            raise InputError(
                f"{lines.locate(line)} has {row.actual_columns} fields where the table has {row.expected_columns}, "
                f"with {separator!r} between them. Mend or remove the line; the file may be cut short."
            )
    return b"\n".join(text)
