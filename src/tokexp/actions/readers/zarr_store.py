"""Zarr stores, as Diffusion Policy's replay buffer lays them out."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokexp.actions.options import ActionData
from tokexp.actions.readers.episode_ends import is_ends, with_ends
from tokexp.actions.readers.keys import choose_key, listing
from tokexp.actions.readers.recording import Recording, from_array, require_room
from tokexp.errors import InputError, import_extra, reading


def read_zarr(path: Path, data: ActionData) -> Recording:
    zarr = import_extra("zarr", "zarr", f"Reading {path}")
    with reading(path, "a Zarr store"):
        is_folder = path.is_dir()
        store = zarr.storage.LocalStore(path, read_only=True) if is_folder else zarr.storage.ZipStore(path, mode="r")
        with store:
            root = zarr.open(store, mode="r")
            if isinstance(root, zarr.Array):
                return from_array(_read_array(root, path), str(path))
            arrays = {key: node for key, node in sorted(root.members(max_depth=8)) if isinstance(node, zarr.Array)}
            key = choose_key([key for key in arrays if not is_ends(key)], data.one_key, path)
            if arrays[key].ndim != 3 and not any(map(is_ends, arrays)):
                raise InputError(f"{path} needs one array meta/episode_ends. It holds {listing(arrays)}.")
            return with_ends(key, arrays, lambda name: _read_array(arrays[name], path), str(path))


def _read_array(array: Any, path: Path) -> NDArray[Any]:
    place = f"{array.path or 'the array'} in {path}"
    encoding = {key: value for key, value in array.metadata.to_dict().items() if key != "attributes"}
    if "pickle" in repr(encoding).lower():
        raise InputError(f"{place} is stored as a pickle, which is never loaded. Save it as plain numbers.")
    require_room(array.shape, array.dtype.itemsize, place)
    if array.nchunks_initialized < array.nchunks:  # Zarr would give its fill value for them
        raise InputError(
            f"{place} lacks {array.nchunks - array.nchunks_initialized} of its {array.nchunks} chunks. Copy it again. "
            f"If they really are all {array.fill_value}, save it with write_empty_chunks=True."
        )
    return np.asarray(array[...])
