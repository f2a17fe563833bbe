"""Digests of input files, taken in passing, so that loading and fingerprinting cost one read between them."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xxhash

from tokexp.errors import reading
from tokexp.sources.paths import without_compression
from tokexp.sources.sharing import sharing

_BLOCK = 2**18


@dataclass
class _Progress:
    """The hash of a file's first `count` bytes."""

    hash: xxhash.xxh3_128
    count: int = 0
    is_whole: bool = False

    def take(self, block: bytes | memoryview, start: int, size: int) -> None:
        if start <= self.count < start + len(block):
            self.hash.update(memoryview(block)[self.count - start :])
            self.count = start + len(block)
            self.is_whole = self.count == size


@dataclass
class Notes:
    passing: dict[Path, _Progress] = field(default_factory=dict)
    digests: dict[tuple[Path, str], bytes] = field(default_factory=dict)
    has_links: bool = False  # whether some values came from files that the data's paths do not name


_notes: ContextVar[Notes | None] = ContextVar("notes", default=None)


@contextmanager
def noting() -> Iterator[Notes]:
    """Inside, what readers read serves the digests. The caller must make sure that no file changes meanwhile."""
    before = _notes.set(notes := Notes())
    try:
        with sharing():
            yield notes
    finally:
        _notes.reset(before)


def is_noting() -> bool:
    return _notes.get() is not None


def note(file: Path, facet: str, digest: bytes) -> None:
    """For a reader that has just read this facet of the file, such as its actions."""
    if notes := _notes.get():
        notes.digests.setdefault((file, facet), digest)


def noted(file: Path, facet: str) -> bytes | None:
    return notes.digests.get((file, facet)) if (notes := _notes.get()) else None


def note_link() -> None:
    """For a reader that follows a link into another file: the size and time of its own then prove nothing."""
    if notes := _notes.get():
        notes.has_links = True


def file_digest(file: Path) -> bytes:
    """Reads what no reader has."""
    progress = _progress_of(file)
    if not progress.is_whole:
        with reading(file, "a file"), _DigestingFile(file, progress) as stream:
            stream.catch_up(2**63)
    return progress.hash.digest()


def opened(file: Path) -> io.BufferedReader:
    """In place of `file.open("rb")`, for a format whose fingerprint is that of its bytes."""
    return io.BufferedReader(_DigestingFile(file, _progress_of(file))) if is_noting() else file.open("rb")


def _progress_of(file: Path) -> _Progress:
    passing = notes.passing if (notes := _notes.get()) else {}
    if file not in passing:
        # The suffix counts too: it decides how the bytes are read.
        suffix = Path(without_compression(file.name.lower())).suffix
        passing[file] = _Progress(xxhash.xxh3_128(suffix.encode(errors="replace") + b"\0"))
    return passing[file]


class _DigestingFile(io.RawIOBase):
    """Hashes what is read in order from the start. A reader may seek, and may open the file again."""

    def __init__(self, file: Path, progress: _Progress) -> None:
        self._file, self._progress = io.FileIO(file), progress
        self._size = os.fstat(self._file.fileno()).st_size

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
        if 0 < start - self._progress.count <= self._size // 16:  # a small gap, such as an archive's headers
            self.catch_up(start)
        count = self._file.readinto(buffer)
        self._progress.take(memoryview(buffer)[:count], start, self._size)
        return count

    def catch_up(self, end: int) -> None:
        progress = self._progress
        while block := os.pread(self._file.fileno(), min(_BLOCK, end - progress.count), progress.count):
            progress.take(block, progress.count, self._size)
