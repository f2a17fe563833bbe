"""Which registered reader takes a file or a folder."""

import functools
import os
from pathlib import Path

from tokexp import registry
from tokexp.registry import ReaderEntry


@functools.cache
def readers(domain: str) -> list[ReaderEntry]:
    return [entry for entry in registry.entries("reader", domain) if isinstance(entry, ReaderEntry)]


def suffixes(domain: str) -> list[str]:
    return [suffix for reader in readers(domain) for suffix in reader.suffixes]


def folder_reader(folder: Path, domain: str) -> ReaderEntry | None:
    if not os.path.isdir(folder):  # noqa: PTH112
        return None
    marked = (it for it in readers(domain) for marker in it.markers if os.path.isfile(folder / marker))  # noqa: PTH113
    return next(marked, None)


def is_dataset(folder: Path, domain: str) -> bool:
    return folder_reader(folder, domain) is not None


def reader_of(path: Path, domain: str) -> ReaderEntry | None:
    """The longest suffix wins, and among equals tokexp's own reader."""
    name = path.name.lower()
    claims = [(len(suffix), it) for it in readers(domain) for suffix in it.suffixes if name.endswith(suffix)]
    return folder_reader(path, domain) or max(claims, key=lambda claim: claim[0], default=(0, None))[1]
