"""The datasets of real-valued actions that a path stands for, each with its reader."""

import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import xxhash

from tokexp.actions.options import ActionData
from tokexp.actions.readers import selection
from tokexp.actions.readers.keys import ACTION_NAMES, NoSuchKey
from tokexp.actions.readers.recording import Recording
from tokexp.actions.readers.selection import Key, SideKeys
from tokexp.errors import InputError
from tokexp.registry import ReaderEntry
from tokexp.settings.data import DataSettings
from tokexp.sources import formats
from tokexp.sources.digests import file_digest
from tokexp.sources.paths import PathSpec, find_files

logger = logging.getLogger(__name__)

SELECTORS = ("key", "columns", "episode_column", "split")
_DOMAIN = "actions"


def side_keys(settings: DataSettings) -> SideKeys:
    """An observation that nothing uses is not read, so it cannot fail a run."""
    data = ActionData.of(settings)
    keys: dict[str, Key | None] = {}
    if data.observation != "none" and (data.observation is not None or settings.is_measured):
        keys["observation"] = data.observation
    if data.takes_state:
        keys["context"] = data.context
    return keys


def find_datasets(path: PathSpec, settings: DataSettings) -> list[tuple[Path, ReaderEntry]]:
    arrays = [*(selection.as_list(settings.key) or ACTION_NAMES), "episode_ends"]
    for key in side_keys(settings).values():
        arrays += selection.as_list(key) or selection.OBSERVATION_NAMES
    markers = [marker for reader in formats.readers(_DOMAIN) for marker in reader.markers]
    parts = [*markers, "meta/episodes.jsonl", *(f"{array.strip('/')}/*" for array in arrays)]
    files = find_files(path, formats.suffixes(_DOMAIN), lambda it: bool(formats.folder_reader(it, _DOMAIN)), parts)
    return [(file, reader_for(file)) for file in files]


def read_recordings(path: PathSpec, settings: DataSettings) -> list[Recording]:
    datasets, data = find_datasets(path, settings), ActionData.of(settings)
    if unread := _unread_settings((reader for _, reader in datasets), data):
        logger.warning(f"Reading {path} makes no use of {' or '.join(unread)}: the values are taken without it.")
    recordings, noted = [], set()
    for file, _ in datasets:
        actions = _read_actions(file, data)
        for note in actions.notes:
            if note not in noted:  # once, though a thousand files have the same to say
                logger.warning("%s %s", actions.place, note)
            noted.add(note)
        actions.verify()
        sides = {setting: _read_side(file, data, setting, key) for setting, key in side_keys(settings).items()}
        recordings.append(selection.keep_dimensions(selection.with_sides(actions, sides), data.dims))
    return recordings


def dataset_digest(file: Path, data: ActionData) -> bytes:
    if not (reader_for(file).may_hold_images or file.is_dir()):
        return file_digest(file)
    return _digest(_read_actions(file, data))


def side_digest(file: Path, settings: DataSettings, setting: str) -> bytes:
    side = _read_side(file, ActionData.of(settings), setting, side_keys(settings)[setting])
    return b"" if side is None else _digest(side)


def _digest(recording: Recording) -> bytes:
    digest = xxhash.xxh3_128(repr((recording.values.dtype.str, recording.values.shape, recording.names)).encode())
    digest.update(np.ascontiguousarray(recording.values).data)
    digest.update(recording.ends.data)
    return digest.digest()


def _read_actions(file: Path, data: ActionData) -> Recording:
    reader = reader_for(file)
    if isinstance(data.key, list) and _reads_key(reader, data):
        return selection.read_parts(lambda key: _read_key(file, data, key), data.key)
    recording: Recording = reader.load()(file, data)
    return recording


def _read_side(file: Path, data: ActionData, setting: str, key: Key | None) -> Recording | None:
    return selection.read_side(lambda one: _read_key(file, data, one), setting, key)


def _read_key(file: Path, data: ActionData, key: str) -> Recording:
    """A reader is only ever asked for one key, so a plug-in's gets lists and side arrays for nothing."""
    reader = reader_for(file)
    if "key" not in reader.selectors:
        raise NoSuchKey(f"{file} holds one array, and no {key}. Save both in an .npz.")
    recording: Recording = reader.load()(file, data.model_copy(update={"key": key, "columns": None}))
    return recording


def _reads_key(reader: ReaderEntry, data: ActionData) -> bool:
    """In a table, columns wins over key."""
    return "key" in reader.selectors and not ("columns" in reader.selectors and data.columns is not None)


def _unread_settings(readers: Iterable[ReaderEntry], data: ActionData) -> list[str]:
    """Those that are set, and that none of these readers looks at."""
    read = {name for reader in readers for name in reader.selectors if name != "key" or _reads_key(reader, data)}
    return [f"data.{name}" for name in SELECTORS if getattr(data, name) is not None and name not in read]


def reader_for(file: Path) -> ReaderEntry:
    if (reader := formats.reader_of(file, _DOMAIN)) is None:
        raise InputError(
            f"{file} is in no format that data=actions reads: {', '.join(formats.suffixes(_DOMAIN))}, Zarr and LeRobot "
            "folders. Convert or rename it, or narrow data.path. For text use data=text."
        )
    return reader
