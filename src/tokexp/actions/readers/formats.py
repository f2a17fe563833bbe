"""The datasets of real-valued actions that a path stands for, each with its reader."""

import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import xxhash

from tokexp.actions.options import ActionData
from tokexp.actions.readers.keys import ACTION_NAMES
from tokexp.actions.readers.recording import Recording
from tokexp.errors import InputError
from tokexp.registry import ReaderEntry
from tokexp.sources import formats
from tokexp.sources.loading import file_digest
from tokexp.sources.paths import PathSpec, find_files

logger = logging.getLogger(__name__)

SELECTORS = ("key", "columns", "episode_column")
_DOMAIN = "actions"


def find_datasets(path: PathSpec, data: ActionData) -> list[tuple[Path, ReaderEntry]]:
    arrays = [*(ACTION_NAMES if data.key is None else [data.key.strip("/")]), "episode_ends"]
    markers = [marker for reader in formats.readers(_DOMAIN) for marker in reader.markers]
    parts = [*markers, "meta/episodes.jsonl", *(f"{array}/*" for array in arrays)]
    files = find_files(path, formats.suffixes(_DOMAIN), lambda it: bool(formats.folder_reader(it, _DOMAIN)), parts)
    return [(file, reader_for(file)) for file in files]


def read_recordings(path: PathSpec, data: ActionData) -> list[Recording]:
    datasets = find_datasets(path, data)
    if unread := _unread_settings((reader for _, reader in datasets), data):
        logger.warning(f"Reading {path} makes no use of {' or '.join(unread)}: the values are taken without it.")
    return [reader.load()(file, data) for file, reader in datasets]


def dataset_digest(file: Path, data: ActionData) -> bytes:
    if not ((reader := reader_for(file)).may_hold_images or file.is_dir()):
        return file_digest(file)
    recording: Recording = reader.load()(file, data)
    digest = xxhash.xxh3_128(repr((recording.values.dtype.str, recording.values.shape, recording.names)).encode())
    digest.update(np.ascontiguousarray(recording.values).data)
    digest.update(recording.ends.data)
    return digest.digest()


def _unread_settings(readers: Iterable[ReaderEntry], data: ActionData) -> list[str]:
    """Those that are set, and that none of these readers looks at. In a table, columns wins over key."""
    read = {
        name
        for reader in readers
        for name in reader.selectors
        if not (name == "key" and "columns" in reader.selectors and data.columns is not None)
    }
    return [f"data.{name}" for name in SELECTORS if getattr(data, name) is not None and name not in read]


def reader_for(file: Path) -> ReaderEntry:
    if (reader := formats.reader_of(file, _DOMAIN)) is None:
        raise InputError(
            f"{file} is in no format that data=actions reads: {', '.join(formats.suffixes(_DOMAIN))}, Zarr and LeRobot "
            "folders. Convert or rename it, or narrow data.path. For text use data=text."
        )
    return reader
