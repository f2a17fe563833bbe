"""From what a user typed (a file, a folder, a glob or a list of them) to files, in a stable order."""

import glob
import os
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from tokexp.errors import InputError
from tokexp.files import OUTPUT_MARKER
from tokexp.sources import hub

PathSpec = str | Path | Sequence[str | Path]


def without_compression(name: str) -> str:
    return re.sub(r"(?i)\.(gz|zst)$", "", name)


def natural_order(path: str | Path) -> list[tuple[list[str | int], str]]:
    """A sort key under which episode_2 comes before episode_10, whatever the locale and the file system."""
    return [
        ([int(piece) if index % 2 else piece for index, piece in enumerate(re.split(r"([0-9]+)", part))], part)
        for part in Path(path).parts
    ]


def find_files(
    path: PathSpec,
    suffixes: Sequence[str],
    is_dataset: Callable[[Path], bool] = lambda folder: False,
    dataset_parts: Sequence[str] = (),
    tags: hub.Tags = (),
) -> list[Path]:
    """The files that `path` stands for.

    A folder gives the visible files below it that end in one of `suffixes`, in any letter case. A file that is named
    or matched by a glob is taken whatever its suffix. A folder that `is_dataset` accepts counts as one file.
    From the Hub, only files that end in `suffixes` or in the patterns `dataset_parts` are fetched.
    """
    entries = [path] if isinstance(path, str | Path) else path
    if not entries or not all(entries):
        raise InputError("The data path is empty. Set data.path to a file, a folder or a glob.")
    endings = tuple(suffix.lower() for suffix in suffixes)
    files: list[Path] = []
    for entry in entries:
        local = str(entry)
        if local.startswith("hf://"):
            local = str(hub.download(local, (*endings, *dataset_parts), tags))
        found = dict.fromkeys(
            file for match in _matches(local, str(entry)) for file in _below(match, endings, is_dataset)
        )
        if not found:
            raise InputError(
                f"{entry} holds no file that ends in {', '.join(suffixes)}. "
                "Check that data= names the right kind of data, or name the files with a glob."
            )
        files += found
    return files


def local_folders(entry: str) -> list[Path]:
    """Those that it names or matches."""
    return [] if not entry or entry.startswith("hf://") else list(filter(Path.is_dir, _matches(entry, entry)))


def skipped_files(folder: Path, taken: Collection[Path]) -> Iterator[Path]:
    """The visible files below `folder` that are neither among those `taken` nor in a dataset that is."""
    for parent, folders, names in os.walk(folder):
        if Path(parent) in taken or (OUTPUT_MARKER in names and Path(parent) != folder):
            folders.clear()
            continue
        folders[:] = sorted((name for name in folders if not name.startswith(".")), key=natural_order)
        visible = (Path(parent, name) for name in sorted(names, key=natural_order) if not name.startswith("."))
        yield from (file for file in visible if file not in taken)


def _matches(local: str, entry: str) -> list[Path]:
    literal = Path(os.path.expanduser(local))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    if os.path.exists(literal):  # noqa: PTH110 (Path.exists raises for a name that is too long)
        return [literal]
    # The longest leading part that exists is literal, so that a folder may have brackets in its name.
    root = next(filter(os.path.isdir, literal.parents), Path())
    pattern = str(literal.relative_to(root))
    if not glob.has_magic(pattern):
        raise InputError(f"{entry} does not exist (looked for {literal.absolute()}). Check the path.")
    names = glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207 (skips hidden files)
    if not names:
        raise InputError(f"No file matches {entry} (looked in {root.absolute()}). Check the pattern.")
    return [root / name for name in sorted(names, key=natural_order)]


def _below(
    path: Path, endings: tuple[str, ...], is_dataset: Callable[[Path], bool], above: frozenset[Path] = frozenset()
) -> Iterator[Path]:
    if not path.is_dir() or is_dataset(path):
        yield path
        return
    real = path.resolve()
    if real in above:  # a link back to a folder that is being read
        return
    try:
        children = [child for child in path.iterdir() if not child.name.startswith(".")]
    except OSError as error:
        raise InputError(f"Cannot list {path}: {error.strerror}. Check its permissions.") from error
    for child in sorted(children, key=natural_order):
        is_own_output = os.path.exists(child / OUTPUT_MARKER)  # noqa: PTH110
        if not is_own_output and (child.name.lower().endswith(endings) or child.is_dir()):
            yield from _below(child, endings, is_dataset, above | {real})
