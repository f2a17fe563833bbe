"""HDF5 files: robomimic's group for each demonstration, or ALOHA's one episode a file."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokexp.actions.options import ActionData
from tokexp.actions.readers.episode_ends import is_ends, with_ends
from tokexp.actions.readers.keys import choose_key
from tokexp.actions.readers.recording import Recording, from_episodes, require_room
from tokexp.errors import InputError, import_extra, reading
from tokexp.sources.paths import natural_order

# A numbered group is an episode. Keys are listed with * for its number: data/demo_*/actions.
_EPISODE_GROUP = re.compile(r"^((?:[^/]+/)??(?:demo|episode|ep|traj|trajectory)[_-]?)\d+(?=/)", re.IGNORECASE)


def read_hdf5(path: Path, data: ActionData) -> Recording:
    h5py = import_extra("h5py", "hdf5", f"Reading {path}")
    with reading(path, "an HDF5 file"), h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit_links(names.append)
        # None is a link to something missing, such as a file of images. It matters only if it is chosen.
        names = sorted((name for name in names if isinstance(file.get(name), h5py.Dataset | None)), key=natural_order)
        by_key: dict[str, list[str]] = {}
        for name in names:
            if not is_ends(name):
                by_key.setdefault(_EPISODE_GROUP.sub(r"\1*", name), []).append(name)
        if data.one_key in names:
            by_key[data.one_key] = [data.one_key]
        key = choose_key(by_key, data.one_key, path)
        if by_key[key] == [key]:
            return with_ends(key, _outside_episodes(names), lambda name: _read(file[name], path), str(path))
        prefix, _, inside = key.partition("*")
        groups = (match[0] for name in names if (match := _EPISODE_GROUP.match(name)) and match[1] == prefix)
        labels = list(dict.fromkeys(groups))
        if lacking := next((label for label in labels if label + inside not in file), None):
            raise InputError(f"{path}: {lacking} has no {inside[1:]}, as other episodes do. Mend or remove it.")
        return from_episodes([_read(file[label + inside], path) for label in labels], str(path), labels)


def _outside_episodes(names: list[str]) -> list[str]:
    return [name for name in names if not _EPISODE_GROUP.match(name)]


def _read(dataset: Any, path: Path) -> NDArray[Any]:
    require_room(dataset.shape, dataset.dtype.itemsize, f"{dataset.name} in {path}")
    if dataset.size and not _is_written(dataset):  # HDF5 would give its fill value
        raise InputError(
            f"{dataset.name} in {path} was not written to its end, as when a recording stops early. "
            "Cut it to the steps that were recorded, or remove the episode."
        )
    return np.asarray(dataset[()])


def _is_written(dataset: Any) -> bool:
    if dataset.chunks is None:
        return bool(dataset.is_virtual or dataset.id.get_storage_size())
    chunks = math.prod(-(-extent // chunk) for extent, chunk in zip(dataset.shape, dataset.chunks, strict=True))
    return bool(dataset.id.get_num_chunks() >= chunks)
