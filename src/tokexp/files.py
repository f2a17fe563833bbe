"""Atomic writes: a reader sees the old content or the whole new content, also after a crash."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PARTIAL_SUFFIX = ".partial"
OUTPUT_MARKER = ".tokexp"  # an empty file in each run and sweep folder: what is there is ours, and is no input


@contextmanager
def atomic_file(path: Path, *, durable: bool = True) -> Iterator[BinaryIO]:
    """Unless `durable`, a power cut may leave the file damaged, which suits only what is checked when read."""
    partial = path.with_name(f".{uuid.uuid4().hex[:12]}{PARTIAL_SUFFIX}")
    try:
        with partial.open("wb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_file(path) as file:
        file.write(text.encode())


def write_json(path: Path, value: object) -> None:
    write_text(path, json.dumps(value, indent=1, allow_nan=False) + "\n")


@contextmanager
def atomic_folder(path: Path, *, replace: bool) -> Iterator[Path]:
    """Yield a hidden folder that then takes the place of `path`. Unless `replace`, `path` must be absent or empty."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial, old = (path.with_name(f".{uuid.uuid4().hex[:12]}{PARTIAL_SUFFIX}") for _ in range(2))
    partial.mkdir()
    try:
        yield partial
        if replace and path.exists():
            path.rename(old)
        partial.rename(path)
    finally:
        if partial.exists() and old.exists():
            old.rename(path)
        for leftover in (partial, old):
            shutil.rmtree(leftover, ignore_errors=True)
