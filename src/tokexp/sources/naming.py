"""The named parts of a path: the sets of data.test_sets, and the sources of a mixture."""

import glob
import os
from collections.abc import Callable, Mapping, Sequence
from itertools import takewhile
from pathlib import Path

from tokexp.errors import InputError
from tokexp.sources.paths import PathSpec, without_compression

Named = dict[str, list[Path]]


def named_files(path: PathSpec | Mapping[str, PathSpec], files_of: Callable[[PathSpec], list[Path]]) -> Named:
    """A mapping's or a list's items, or the entries of one folder or glob. The files keep their order."""
    if isinstance(path, Mapping):
        if odd := [name for name in path if not name.strip() or "/" in name]:
            raise InputError(
                f"{odd[0]!r} cannot name a set, since it becomes part of a metric's name. Leave out any /."
            )
        return {name: files_of(own) for name, own in path.items()}
    entries = [path] if isinstance(path, str | Path) else list(path)
    if len(entries) > 1:
        return dict(zip(_names([_fixed_part(entry) for entry in entries]), map(files_of, entries), strict=True))
    files, folder = files_of(path), Path(os.path.expanduser(entries[0]))  # noqa: PTH111
    root = folder if os.path.isdir(folder) and files != [folder] else _common_folder(files)  # noqa: PTH112
    groups: dict[Path, list[Path]] = {}
    for file in files:
        groups.setdefault(root / file.relative_to(root).parts[0], []).append(file)
    return dict(zip(_names(list(groups)), groups.values(), strict=True))


def _fixed_part(entry: str | Path) -> Path:
    """A glob goes by the folder in which it looks."""
    if os.path.exists(entry):  # noqa: PTH110
        return Path(entry).absolute()
    return Path(*takewhile(lambda part: not glob.has_magic(part), Path(entry).absolute().parts))


def _common_folder(paths: Sequence[Path]) -> Path:
    return Path(os.path.commonpath([path.parent for path in paths]))


def _names(places: Sequence[Path]) -> list[str]:
    """The stems, or where two are the same, as much of the paths as tells them apart."""
    root = _common_folder(places)
    stems = [Path(without_compression(place.name)).stem for place in places]
    wholes = ["_".join(place.relative_to(root).parts) for place in places]
    names = next((names for names in (stems, wholes) if len(set(names)) == len(names)), None)
    names = names or [f"{whole}_{number}" for number, whole in enumerate(wholes)]
    return [name.encode(errors="replace").decode() for name in names]  # a file's name need not be Unicode
