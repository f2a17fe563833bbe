"""The formats of real-valued actions. To add one, write a reader and list it here."""

import os
import pkgutil
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from tokexp.actions.readers.keys import ACTION_NAMES
from tokexp.actions.readers.recording import Recording
from tokexp.errors import InputError
from tokexp.settings.data import DataSettings
from tokexp.sources.paths import PathSpec, find_files


@dataclass(frozen=True)
class Format:
    reader: str  # of (path, data settings) -> Recording; imported when first used
    reads: tuple[str, ...] = ("key",)  # the data settings that say where its values are
    may_hold_images: bool = True  # then its actions are hashed, not its bytes

    def read(self, path: Path, data: DataSettings) -> Recording:
        recording: Recording = pkgutil.resolve_name(f"tokexp.actions.readers.{self.reader}")(path, data)
        return recording


SELECTORS = ("key", "columns", "episode_column")
_CSV = Format("csv_file:read_csv", SELECTORS, may_hold_images=False)
_HDF5 = Format("hdf5:read_hdf5")
_ZARR = Format("zarr_store:read_zarr")
_LEROBOT = Format("lerobot:read_lerobot", ("key", "columns"))

BY_SUFFIX = {
    ".npz": Format("numpy_files:read_npz", may_hold_images=False),
    ".npy": Format("numpy_files:read_npy", (), may_hold_images=False),
    ".parquet": Format("tables:read_parquet", SELECTORS),
    ".csv": _CSV,
    ".tsv": _CSV,
    ".hdf5": _HDF5,
    ".h5": _HDF5,
    ".zarr.zip": _ZARR,
}

# A folder that holds one of these files is one dataset.
BY_MARKER = {"meta/info.json": _LEROBOT, ".zgroup": _ZARR, ".zarray": _ZARR, "zarr.json": _ZARR}


def find_datasets(path: PathSpec, data: DataSettings) -> list[tuple[Path, Format]]:
    arrays = [*(ACTION_NAMES if data.key is None else [data.key.strip("/")]), "episode_ends"]
    parts = [*BY_MARKER, "meta/episodes.jsonl", *(f"{array}/*" for array in arrays)]
    files = find_files(path, list(BY_SUFFIX), lambda folder: _folder_format(folder) is not None, parts)
    return [(file, _folder_format(file) or _file_format(file)) for file in files]


def unread_settings(forms: Iterable[Format], data: DataSettings) -> list[str]:
    """Those that are set, and that none of these formats looks at. In a table, columns wins over key."""
    read = {
        name
        for form in forms
        for name in form.reads
        if not (name == "key" and "columns" in form.reads and data.columns is not None)
    }
    return [f"data.{name}" for name in SELECTORS if getattr(data, name) is not None and name not in read]


def _folder_format(folder: Path) -> Format | None:
    return next((form for marker, form in BY_MARKER.items() if os.path.isfile(folder / marker)), None)  # noqa: PTH113


def _file_format(file: Path) -> Format:
    for suffix, form in BY_SUFFIX.items():
        if file.name.lower().endswith(suffix):
            return form
    raise InputError(
        f"{file} is in no format that data=actions reads: {', '.join(BY_SUFFIX)}, Zarr and LeRobot folders. "
        "Convert or rename it, or narrow data.path. For text use data=text."
    )
