"""TFRecord files of tf.train.Example, without TensorFlow. Features are found by seeking, so images are never parsed.

A record is its length (8 bytes), the length's checksum (4), the data, and the data's checksum (4). In protobuf's terms
the data is Example{1: Features{1: repeated {1: name, 2: Feature{1: bytes, 2: floats or 3: integers{1: values}}}}}.
"""

import io
import struct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import google_crc32c
import numpy as np
from numpy.typing import NDArray

from tokexp.errors import reading

FORM = "a TFRecord file"
_HEADER, _FOOTER = struct.Struct("<QI"), struct.Struct("<I")
_VARINT, _DELIMITED, _FIXED_SIZES = 0, 2, {1: 8, 5: 4}  # protobuf's wire types
_BYTES, _FLOATS, _INTEGERS = 1, 2, 3
_MAX_NAME_BYTES = 4096
_BLOCK_BYTES = 2**22


@dataclass(frozen=True)
class Index:
    records: int
    features: dict[str, NDArray[np.int64]]  # [count, 3]: a record that has it, and where it starts and ends in the file


def index_of(path: Path) -> Index:
    places: dict[str, list[tuple[int, int, int]]] = {}
    count = 0
    with reading(path, FORM), path.open("rb") as file:
        for end in _records(file, path.stat().st_size):
            own = dict(_entry(file, stop) for outer in _field(file, end, 1) for stop in _field(file, outer, 1))
            for name, span in own.items():
                places.setdefault(name, []).append((count, *span))
            count += 1
    return Index(count, {name: np.array(rows, np.int64) for name, rows in places.items()})


def verify(path: Path) -> None:
    """Streams the whole file through its checksums."""
    with reading(path, FORM), path.open("rb", buffering=0) as file:
        for record, end in enumerate(_records(file, path.stat().st_size)):
            checksum = 0
            for start in range(file.tell(), end, _BLOCK_BYTES):
                checksum = google_crc32c.extend(checksum, file.read(min(_BLOCK_BYTES, end - start)))
            if _FOOTER.unpack(file.read(_FOOTER.size))[0] != _masked(checksum):
                raise ValueError(f"record {record} does not match its checksum")


def read_values(file: IO[bytes], start: int, end: int) -> list[bytes] | NDArray[Any]:
    """The feature at a place that `index_of` gave."""
    file.seek(start)
    feature = io.BytesIO(file.read(end - start))
    for kind, stop in _fields(feature, end - start):
        # Numbers that are written one by one add up to the same bytes as packed ones.
        pieces = [feature.read(last - feature.tell()) for last in _field(feature, stop, 1)]
        if kind == _BYTES:
            return pieces
        if kind in (_FLOATS, _INTEGERS):
            return np.frombuffer(b"".join(pieces), "<f4") if kind == _FLOATS else _varints(b"".join(pieces))
    return []


def _records(file: IO[bytes], size: int) -> Iterator[int]:
    """Leaves the file at the start of each record's data, and gives its end."""
    start = 0
    while start < size:
        file.seek(start)
        header = file.read(_HEADER.size).ljust(_HEADER.size, b"\0")
        length, checksum = _HEADER.unpack(header)
        end = start + _HEADER.size + length
        if file.tell() - start == _HEADER.size and checksum != _masked(google_crc32c.value(header[:8])):
            raise ValueError(f"no record starts at byte {start:,}; a compressed file must be unpacked first")
        if end + _FOOTER.size > size:
            raise ValueError(f"it ends within the record at byte {start:,}")
        yield end
        start = end + _FOOTER.size


def _masked(checksum: int) -> int:
    return ((checksum >> 15 | checksum << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _entry(file: IO[bytes], end: int) -> tuple[str, tuple[int, int]]:
    name, span = "", (end, end)
    for number, stop in _fields(file, end):
        if number == 1:
            name = file.read(min(stop - file.tell(), _MAX_NAME_BYTES)).decode()
        elif number == 2:
            span = file.tell(), stop
    return name, span


def _field(file: IO[bytes], end: int, wanted: int) -> Iterator[int]:
    return (stop for number, stop in _fields(file, end) if number == wanted)


def _fields(file: IO[bytes], end: int) -> Iterator[tuple[int, int]]:
    """Leaves the file at the start of each field's value, and gives its number and end."""
    stop = file.tell()
    while stop < end:
        file.seek(stop)
        number, wire = divmod(_varint(file), 8)
        if wire == _DELIMITED:
            stop = _varint(file) + file.tell()
        elif wire == _VARINT:
            start, _, stop = file.tell(), _varint(file), file.tell()
            file.seek(start)
        elif wire in _FIXED_SIZES:
            stop = file.tell() + _FIXED_SIZES[wire]
        else:
            raise ValueError("a record is no tf.train.Example")
        if stop > end:
            raise ValueError("a field runs past the end of its record")
        yield number, stop


def _varint(file: IO[bytes]) -> int:
    value = 0
    for shift in range(0, 70, 7):
        byte = file.read(1)
        if not byte:
            break
        value |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return value
    raise ValueError("a number in a record has no end")


def _varints(packed: bytes) -> NDArray[np.int64]:
    codes = np.frombuffer(packed, np.uint8)
    ends = np.flatnonzero(codes < 0x80) + 1
    lengths = np.diff(ends, prepend=0)
    if lengths.sum() != len(codes) or lengths.max(initial=0) > 10:
        raise ValueError("a number in a record has no end")
    shifts = 7 * (np.arange(len(codes)) - np.repeat(ends - lengths, lengths))
    digits = (codes & 0x7F).astype(np.uint64) << shifts.astype(np.uint64)
    return np.bitwise_or.reduceat(digits, ends - lengths).view(np.int64)
