"""Digests of input files, taken in passing, so that loading and fingerprinting cost one read between them."""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import xxhash

from tokexp.errors import reading
from tokexp.sources.paths import without_compression

_BYTES = "bytes"
_BLOCK = 2**20


@dataclass
class Notes:
    digests: dict[tuple[Path, str], bytes] = field(default_factory=dict)
    has_links: bool = False  # whether some values came from files that the data's paths do not name


_notes: ContextVar[Notes | None] = ContextVar("notes", default=None)


@contextmanager
def noting() -> Iterator[Notes]:
    """Inside, what readers `note` serves `recall`. The caller must make sure that no file changes meanwhile."""
    before = _notes.set(notes := Notes())
    try:
        yield notes
    finally:
        _notes.reset(before)


def note(file: Path, facet: str, digest: Callable[[], bytes]) -> None:
    """For a reader that has just read this facet of the file, such as its actions."""
    if (notes := _notes.get()) and (file, facet) not in notes.digests:
        notes.digests[file, facet] = digest()


def note_link() -> None:
    """For a reader that follows a link into another file: the size and time of its own then prove nothing."""
    if notes := _notes.get():
        notes.has_links = True


def recall(file: Path, facet: str, digest: Callable[[], bytes]) -> bytes:
    known = notes.digests.get((file, facet)) if (notes := _notes.get()) else None
    return digest() if known is None else known


def file_digest(file: Path) -> bytes:
    def read() -> bytes:
        with reading(file, "a file"), _DigestingFile(file) as stream:
            return stream.digest()

    return recall(file, _BYTES, read)


@contextmanager
def opened(file: Path) -> Iterator[IO[bytes]]:
    """In place of `file.open("rb")`, for a format whose fingerprint is that of its bytes."""
    with _DigestingFile(file) as raw, io.BufferedReader(raw) as stream:
        yield stream
        note(file, _BYTES, raw.digest)


class _DigestingFile(io.RawIOBase):
    """Hashes what is read in order from the start. A reader may seek: what it leaves out is read at the end."""

    def __init__(self, file: Path) -> None:
        self._file = io.FileIO(file)
        # The suffix counts too: it decides how the bytes are read.
        suffix = Path(without_compression(file.name.lower())).suffix
        self._hash, self._hashed = xxhash.xxh3_128(suffix.encode(errors="replace") + b"\0"), 0
        self._small_gap = os.fstat(self._file.fileno()).st_size // 16  # such as an archive's headers

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def close(self) -> None:
        if hasattr(self, "_file"):
            self._file.close()
        super().close()

    def readinto(self, buffer: Any) -> int:
        start = self._file.tell()
        if 0 < start - self._hashed <= self._small_gap:
            self._catch_up(start)
        count = self._file.readinto(buffer)
        if start <= self._hashed < start + count:
            self._hash.update(memoryview(buffer)[self._hashed - start : count])
            self._hashed = start + count
        return count

    def digest(self) -> bytes:
        self._catch_up(2**63)
        return self._hash.digest()

    def _catch_up(self, end: int) -> None:
        while block := os.pread(self._file.fileno(), min(_BLOCK, end - self._hashed), self._hashed):
            self._hash.update(block)
            self._hashed += len(block)
