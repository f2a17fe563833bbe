"""What files of named arrays share: .npz, HDF5, Zarr and RLDS."""

from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from tokexp.actions.options import ActionData
from tokexp.actions.readers.episode_ends import Read, is_ends, with_ends
from tokexp.actions.readers.keys import choose_keys, notes_on_choice
from tokexp.actions.readers.mark_names import flag_side
from tokexp.actions.readers.recording import Recording
from tokexp.actions.readers.selection import read_parts
from tokexp.sources.sharing import shared


def read_named(keys: Collection[str], read: Callable[[str], Recording], data: ActionData, path: Path) -> Recording:
    wanted = data.one_key
    choices = [key for key in keys if not is_ends(key) and (wanted or not flag_side(key))]
    chosen = choose_keys(choices, wanted, path)
    recording = read_parts(read, chosen)
    notes = [] if wanted else notes_on_choice(chosen, keys, are_parts=len(chosen) > 1)
    return replace(recording, notes=[*recording.notes, *notes])


def read_flat(key: str, keys: Collection[str], read: Read, data: ActionData, path: Path) -> Recording:
    """An array that holds all steps. A single dimension may be flat if it is named, or is a part of the actions."""

    def read_rows(name: str) -> NDArray[Any]:
        array = shared(("array", name), lambda: read(name))  # the marks serve every key
        return array[:, None] if name == key and array.ndim == 1 and (data.key or "/" in key) else array

    return with_ends(key, keys, read_rows, str(path), data.episode_column)
