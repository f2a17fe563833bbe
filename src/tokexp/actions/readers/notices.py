"""Warnings about the datasets of one path. Each is given once, though a thousand files have the same to say."""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from tokexp.actions.options import ActionData
from tokexp.actions.readers.keys import listing
from tokexp.actions.readers.recording import Recording
from tokexp.actions.readers.selection import reads_key
from tokexp.registry import ReaderEntry

logger = logging.getLogger(__name__)

SELECTORS = ("key", "columns", "episode_column", "split")


def warn_of_unread_settings(path: object, readers: Mapping[Path, ReaderEntry], data: ActionData) -> None:
    kinds = {reader.name: reader for reader in readers.values()}.values()
    read = {name for reader in kinds for name in reader.selectors if name != "key" or reads_key(reader, data)}
    if unread := [f"data.{name}" for name in SELECTORS if getattr(data, name) is not None and name not in read]:
        named = ", ".join(map(str, path)) if isinstance(path, list) else path
        logger.warning(f"Reading {named} makes no use of {' or '.join(unread)}: the values are taken without it.")


def warn_of_unsplit(files: Sequence[Path], split: str | None) -> None:
    if files:
        logger.warning(f"data.split={split} leaves out what defines no splits: {listing(list(map(str, files)), 3)}.")


def warn_of_versions(readers: Mapping[Path, ReaderEntry]) -> None:
    """TFDS keeps the versions of a dataset side by side, and LeRobot's converter leaves NAME_old beside NAME."""
    copies: dict[tuple[Path, str], list[str]] = {}
    for folder in (file for file, reader in readers.items() if reader.markers):
        name = re.sub(r"^\d+\.\d+\.\d+$|_(old|v30)$", "", folder.name)
        copies.setdefault((folder.parent, name), []).append(folder.name)
    for (parent, _), names in copies.items():
        if len(names) > 1:
            logger.warning(
                f"{parent} has {' and '.join(names)}, which may be versions of one dataset. All are read, so episodes "
                "may come twice. Set data.path to one of them."
            )


def warn_of_notes(recordings: Sequence[Recording]) -> None:
    """Notes that differ only in their numbers count as one."""
    kinds: dict[str, list[tuple[str, str]]] = {}
    for recording in recordings:
        for note in dict.fromkeys(recording.notes):
            kinds.setdefault(re.sub(r"\d[\d,]*", "", note), []).append((recording.place, note))
    for (place, note), *others in kinds.values():
        places = dict.fromkeys(other for other, _ in others if other != place)
        logger.warning("%s %s%s", place, note, f" Likewise: {listing(places, 3)}." * bool(places))
