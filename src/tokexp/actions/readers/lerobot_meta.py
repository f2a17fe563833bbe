"""What the folder meta/ of a LeRobot dataset says: which episodes count, how long they are and where they lie."""

import json
import re
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from tokexp.actions.readers.keys import require_split
from tokexp.errors import InputError, reading
from tokexp.sources.paths import natural_order

EPISODE = "episode_index"
_CHUNK, _FILE = "data/chunk_index", "data/file_index"
_TEMPLATES = {
    "v2": "data/chunk-{episode_chunk:03d}/episode_{episode_index:06d}.parquet",
    "v3": "data/chunk-{chunk_index:03d}/file-{file_index:03d}.parquet",
}


@dataclass(frozen=True)
class Listed:
    length: int
    file: Path | None  # None where meta/ does not say


@dataclass(frozen=True)
class Meta:
    folder: Path
    info: dict[str, Any]
    episodes: dict[int, Listed]  # empty where meta/ has no list
    has_file_for_each: bool  # as in version 2
    notes: list[str]
    wanted: range | None = None  # the episodes of data.split
    others: dict[int, Listed] = field(default_factory=dict)  # those that it leaves out

    def narrowed(self, split: str) -> "Meta":
        splits = self.info.get("splits") or {}
        text = splits[require_split(split, splits, self.folder)]
        if (wanted := _range(text)) is None:
            raise InputError(f"{self.folder}: the split {split} is {text!r} in meta/info.json. Write it as in '0:50'.")
        episodes = {number: listed for number, listed in self.episodes.items() if number in wanted}
        if self.episodes and not episodes:
            raise InputError(f"{self.folder}: the split {split} is {text}, and meta/ lists no episode in that range.")
        others = {number: listed for number, listed in self.episodes.items() if number not in wanted}
        ranges = [_range(text) for text in splits.values()]
        notes = list(self.notes)
        if homeless := sum(not any(number in (own or ()) for own in ranges) for number in others):
            notes.append(f"has {homeless} episodes that are in no split of meta/info.json, which may be out of date.")
        return replace(self, episodes=episodes, notes=notes, wanted=wanted, others=others)

    def dimension_names(self, key: str) -> list[str]:
        """`names` is a list, a list in a list, or a list under a key such as motors."""
        feature = self.info["features"].get(key)
        names = feature.get("names") if isinstance(feature, dict) else None
        if isinstance(names, dict):
            names = list(names.values()) if all(isinstance(part, list) for part in names.values()) else list(names)
        if not isinstance(names, list):
            return [key]
        return [str(name) for part in names for name in (part if isinstance(part, list) else [part])]


def data_files(folder: Path) -> list[Path]:
    return sorted(folder.rglob("[!.]*.parquet"), key=natural_order)


def read_meta(folder: Path) -> Meta:
    info_file = folder / "meta" / "info.json"
    with reading(info_file, "a LeRobot description"):
        info = json.loads(info_file.read_bytes())
        version, info["features"] = str(info["codebase_version"]), dict(info["features"])
    if version[:2] not in _TEMPLATES:
        raise InputError(f"{folder} is LeRobot {version}. tokexp reads v2 and v3: convert it with LeRobot's scripts.")
    template = str(info.get("data_path") or _TEMPLATES[version[:2]])
    tables, lines = data_files(folder / "meta" / "episodes"), folder / "meta" / "episodes.jsonl"
    notes: list[str] = []
    # A folder that was converted in place has both lists.
    from_lines = lines.is_file() and (version.startswith("v2") or not tables)
    rows = _json_rows(lines, notes) if from_lines else [row for table in tables for row in _table_rows(table)]
    episodes: dict[int, Listed] = {}
    with reading(f"the episodes in {folder / 'meta'}", "LeRobot's list of episodes"):
        for row in rows:
            number = _number(row[EPISODE])
            listed = Listed(_number(row["length"]), _file_of(row, template, info, folder))
            if episodes.setdefault(number, listed) != listed:
                raise InputError(
                    f"{folder}: meta/ lists episode {number} twice, with different lengths or files, as after a merge "
                    "or a resumed recording. Remove the entry that is out of date, or renumber it."
                )
    if len(rows) > len(episodes):
        notes.append(f"lists {len(rows) - len(episodes)} episodes again in meta/. Each is read once.")
    return Meta(folder, info, dict(sorted(episodes.items())), "{episode_index" in template, notes)


def _json_rows(path: Path, notes: list[str]) -> list[dict[str, Any]]:
    rows = []
    with reading(path, "LeRobot's list of episodes"):
        lines = path.read_bytes().split(b"\n")
        for number, line in enumerate(lines, 1):
            try:
                rows += [json.loads(line)] if line.strip() else []
            except ValueError:
                if number < len(lines) or not rows:
                    raise InputError(f"{path}, line {number} is not JSON. Mend or remove that line.") from None
                notes.append("has a last line in meta/episodes.jsonl that is cut short, and does not count.")
    return rows


def _table_rows(path: Path) -> list[dict[str, Any]]:
    with reading(path, "LeRobot's list of episodes"):
        refuse_unfinished(path)
        table = pl.scan_parquet(path.absolute(), glob=False, hive_partitioning=False)
        return (
            table.select(EPISODE, "length", pl.selectors.by_name(_CHUNK, _FILE, require_all=False)).collect().to_dicts()
        )


def refuse_unfinished(path: Path) -> None:
    """A Parquet file gets its footer when it is closed."""
    with path.open("rb") as file:
        head = file.read(4)
        file.seek(max(path.stat().st_size - 4, 0))
        if head == b"PAR1" and file.read() != head:
            raise InputError(
                f"Cannot read {path}: it has no Parquet footer. Either the recording stopped before LeRobot's "
                "finalize(), and its episodes are lost, or the copy is cut short. Copy it again, or remove it "
                "together with its episodes in meta/."
            )


def _range(text: object) -> range | None:
    bounds = re.fullmatch(r"(\d{1,18}):(\d{1,18})", str(text))
    return range(int(bounds[1]), int(bounds[2])) if bounds else None


def _number(value: Any) -> int:
    while isinstance(value, list):  # a feature of shape [1]
        (value,) = value
    return int(value)


def _file_of(row: dict[str, Any], template: str, info: dict[str, Any], folder: Path) -> Path | None:
    number = _number(row[EPISODE])
    values = {"episode_index": number, "episode_chunk": number // int(info.get("chunks_size") or 1000)}
    if row.get(_CHUNK) is not None and row.get(_FILE) is not None:
        values |= {"chunk_index": _number(row[_CHUNK]), "file_index": _number(row[_FILE])}
    # Not str.format: the template is a stranger's text.
    fill = re.sub(r"\{(\w+)(?::0?(\d)d)?\}", lambda it: str(values.get(it[1], "{}")).zfill(int(it[2] or 0)), template)
    is_inside = not fill.startswith("/") and ".." not in fill.split("/")
    return folder / fill if is_inside and "{" not in fill else None
