"""HDF5 files: robomimic's group for each demonstration, or ALOHA's one episode a file."""

import re
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokexp.errors import InputError, import_extra
from tokexp.settings.data import DataSettings
from tokexp.sources.keys import choose_key
from tokexp.sources.paths import natural_order
from tokexp.sources.recording import Recording, from_array, from_episodes, reading, require_room

# A numbered group is an episode. Keys are listed with * for its number: data/demo_*/actions.
_EPISODE_GROUP = re.compile(r"^((?:[^/]+/)??(?:demo|episode|ep|traj|trajectory)[_-]?)\d+(?=/)", re.IGNORECASE)


def read_hdf5(path: Path, data: DataSettings) -> Recording:
    h5py = import_extra("h5py", "hdf5", f"Reading {path}")
    with reading(path, "an HDF5 file"), h5py.File(path, "r") as file:
        names: list[str] = []
        file.visit_links(names.append)
        names = sorted((name for name in names if file.get(name, getclass=True) is h5py.Dataset), key=natural_order)
        ends = [name for name in names if name.rpartition("/")[2] == "episode_ends"]
        by_key: dict[str, list[str]] = {}
        for name in names:
            if name not in ends:
                by_key.setdefault(_EPISODE_GROUP.sub(r"\1*", name), []).append(name)
        if data.key in names:
            by_key[data.key] = [data.key]
        key = choose_key(by_key, data.key, path)
        if by_key[key] == [key]:
            return from_array(_read(file[key], path), str(path), _read(file[ends[0]], path) if ends else None)
        prefix, _, inside = key.partition("*")
        groups = (match[0] for name in names if (match := _EPISODE_GROUP.match(name)) and match[1] == prefix)
        labels = list(dict.fromkeys(groups))
        if lacking := next((label for label in labels if label + inside not in file), None):
            raise InputError(f"{path}: {lacking} has no {inside[1:]}, as other episodes do. Mend or remove it.")
        return from_episodes([_read(file[label + inside], path) for label in labels], str(path), labels)


def _read(dataset: Any, path: Path) -> NDArray[Any]:
    require_room(dataset.shape, dataset.dtype.itemsize, f"{dataset.name} in {path}")
    return np.asarray(dataset[()])
