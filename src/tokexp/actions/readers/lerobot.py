"""LeRobot datasets. Version 2 has a Parquet file for each episode, and version 3 packs many into one."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

import polars as pl

from tokexp.actions.options import ActionData
from tokexp.actions.readers import columns
from tokexp.actions.readers.keys import listing
from tokexp.actions.readers.recording import Recording
from tokexp.actions.readers.tables import from_table, holds_numbers
from tokexp.corpus import lengths_of
from tokexp.errors import InputError, reading
from tokexp.sources.paths import natural_order

_EPISODE, _FRAME = "episode_index", "frame_index"


def read_lerobot(folder: Path, data: ActionData) -> Recording:
    place, info_file = str(folder), folder / "meta" / "info.json"
    with reading(info_file, "a LeRobot description"):
        info = json.loads(info_file.read_bytes())
        version, features = str(info["codebase_version"]), dict(info["features"])
    if not version.startswith(("v2", "v3")):
        raise InputError(f"{folder} is LeRobot {version}. tokexp reads v2 and v3: convert it with LeRobot's scripts.")
    files = _parquet_files(folder / "data")
    if not files:
        raise InputError(f"{folder} has no Parquet files under data/. Download or copy the whole dataset.")
    with reading(files[0], "a Parquet file"):
        schema = _scan(files[:1]).collect_schema()
    chosen = columns.named_columns(schema, data, place)
    if chosen is None:
        choices = [name for name, dtype in schema.items() if holds_numbers(dtype) and not columns.is_bookkeeping(name)]
        raise InputError(
            f"{folder} has no feature named action. Set data.key or data.columns from: {listing(choices)}."
        )
    order = [name for name in (_EPISODE, _FRAME) if name in schema or name == _EPISODE]
    frame = _read_columns(files, list(dict.fromkeys(order + chosen))).sort(order, maintain_order=True)
    recording = from_table(frame, chosen, _EPISODE, place)
    _check_complete(recording, folder, info)
    names = [name for key in chosen for name in _dimension_names(key, features.get(key))]
    return replace(recording, names=tuple(names)) if len(names) == recording.width else recording


def _parquet_files(folder: Path) -> list[Path]:
    return sorted(folder.rglob("[!.]*.parquet"), key=natural_order)


def _scan(files: list[Path]) -> pl.LazyFrame:
    return pl.scan_parquet([file.absolute() for file in files], glob=False, hive_partitioning=False)


def _read_columns(files: list[Path], names: list[str]) -> pl.DataFrame:
    try:
        return _scan(files).select(names).collect()
    except (pl.exceptions.PolarsError, OSError):
        pass  # One file at a time is slower, but names a damaged file and allows for types that differ.
    frames = []
    for file in files:
        with reading(file, "a Parquet file"):
            frames.append(_scan([file]).select(names).collect())
    with reading(files[0].parent, "one table"):
        return pl.concat(frames, how="vertical_relaxed")


def _check_complete(recording: Recording, folder: Path, info: dict[str, Any]) -> None:
    """A download that stopped halfway must not pass for the dataset."""
    fix = f"Download or copy the dataset again, or read what is there with data.path={folder / 'data'}."
    found = dict(zip(recording.labels or (), lengths_of(recording.ends).tolist(), strict=True))
    listed = _listed_lengths(folder / "meta")
    if missing := [str(episode) for episode in listed if episode not in found]:
        raise InputError(f"{folder} lacks {len(missing)} of its {len(listed)} episodes: {listing(missing, 10)}. {fix}")
    for episode, length in listed.items():
        if found[episode] != length:
            raise InputError(f"{folder}, episode {episode} has {found[episode]} steps, but meta/ lists {length}. {fix}")
    total = info.get("total_episodes")
    if not listed and isinstance(total, int) and len(found) < total:
        raise InputError(f"{folder} has {len(found)} episodes, but meta/info.json lists {total}. {fix}")


def _listed_lengths(meta: Path) -> dict[object, int]:
    with reading(f"the episodes in {meta}", "LeRobot's list of episodes"):
        if files := _parquet_files(meta / "episodes"):
            return dict(_read_columns(files, [_EPISODE, "length"]).iter_rows())
        if (listed := meta / "episodes.jsonl").is_file():
            episodes = [json.loads(line) for line in listed.read_bytes().splitlines() if line.strip()]
            return {episode[_EPISODE]: episode["length"] for episode in episodes}
    return {}


def _dimension_names(key: str, feature: Any) -> list[str]:
    """`names` is a list, a list in a list, or a list under a key such as motors."""
    names = feature.get("names") if isinstance(feature, dict) else None
    if isinstance(names, dict):
        names = list(names.values()) if all(isinstance(part, list) for part in names.values()) else list(names)
    if not isinstance(names, list):
        return [key]
    return [str(name) for part in names for name in (part if isinstance(part, list) else [part])]
