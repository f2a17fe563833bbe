"""RLDS datasets as TFDS stores them: shards of TFRecords with an episode in each record, and two descriptions."""

import functools
import json
import math
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokexp import limits
from tokexp.actions.options import ActionData
from tokexp.actions.readers import tfrecord
from tokexp.actions.readers.keys import require_split
from tokexp.actions.readers.named_arrays import read_named
from tokexp.actions.readers.recording import Recording, from_episodes, require_room
from tokexp.errors import InputError, reading
from tokexp.parallel import map_blocks
from tokexp.sources.sharing import shared

_TEMPLATE = "{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}"
Result = TypeVar("Result")


@dataclass(frozen=True)
class _Tensor:
    width: int
    dtype: str
    encoding: str  # none, bytes or zlib


def read_rlds(folder: Path, data: ActionData) -> Recording:
    if not (folder / "dataset_info.json").is_file():
        raise InputError(f"{folder} has features.json, as TFDS writes it, but no dataset_info.json. Copy that too.")
    tensors, shards = _step_tensors(folder / "features.json"), _shards(folder, data.split)
    wanted = data.one_key and data.one_key.removeprefix("steps/")
    read = functools.partial(_read_key, folder, shards, tensors)
    recording = read_named(tensors, read, data.model_copy(update={"key": wanted}), folder)
    return replace(recording, verify=lambda: _in_parallel(tfrecord.verify, shards, "checking shards"))


def _step_tensors(path: Path) -> dict[str, _Tensor]:
    """The numeric features of a step that have a fixed shape, in the order of their names."""
    with reading(path, "a TFDS description"):
        steps = json.loads(path.read_bytes()).get("featuresDict", {}).get("features", {}).get("steps", {})
        if "sequence" not in steps:
            raise InputError(f"{path} has no sequence named steps, so this is no RLDS dataset. Check data.path.")
        return dict(sorted(_tensors(steps["sequence"]["feature"], "")))


def _tensors(feature: dict[str, Any], key: str) -> Iterator[tuple[str, _Tensor]]:
    for name, part in feature.get("featuresDict", {}).get("features", {}).items():
        yield from _tensors(part, f"{key}/{name}".lstrip("/"))
    if (tensor := feature.get("tensor")) and tensor["dtype"].startswith(("float", "int", "uint", "bool")):
        shape = [int(extent) for extent in tensor.get("shape", {}).get("dimensions", [])]
        if all(extent > 0 for extent in shape):
            yield key, _Tensor(math.prod(shape), tensor["dtype"], (tensor.get("encoding") or "none").lower())


def _shards(folder: Path, split: str | None) -> dict[Path, int]:
    """The files that dataset_info.json lists, each with its number of episodes."""
    shards, path = {}, folder / "dataset_info.json"
    with reading(path, "a TFDS description"):
        info = json.loads(path.read_bytes())
        if (form := info.get("fileFormat", "tfrecord")) != "tfrecord":
            raise InputError(f"{folder} is stored as {form}. Have TFDS write it as tfrecord.")
        splits = {one["name"]: one for one in info["splits"]}
        for name in splits if split is None else [require_split(split, splits, folder)]:
            lengths = splits[name].get("shardLengths", [])
            digits = max(len(str(len(lengths))), 5)
            for index, length in enumerate(lengths):
                number, count = f"{index:0{digits}}", f"{len(lengths):0{digits}}"
                values = {"DATASET": info["name"], "SPLIT": name, "FILEFORMAT": form}
                values |= {"SHARD_INDEX": number, "NUM_SHARDS": count, "SHARD_X_OF_Y": f"{number}-of-{count}"}
                file = splits[name].get("filepathTemplate") or _TEMPLATE
                for variable, value in values.items():
                    file = file.replace(f"{{{variable}}}", value)
                shards[folder / Path(file).name] = int(length)
    if missing := [shard.name for shard in shards if not shard.is_file()]:
        raise InputError(
            f"{folder} lacks {len(missing)} of its {len(shards)} shards, such as {missing[0]}. "
            f"Download the rest, or set data.split to a split that is whole: it has {', '.join(splits)}."
        )
    return shards


def _read_key(folder: Path, shards: dict[Path, int], tensors: dict[str, _Tensor], key: str) -> Recording:
    if (width := tensors[key].width) > limits.MAX_DIMENSIONS:  # such as a depth image, which must not be loaded first
        raise InputError(f"{key} in {folder} has {width:,} dimensions; the limit is {limits.MAX_DIMENSIONS:,}.")
    by_shard = _in_parallel(
        lambda shard: _read_shard(shard, shards[shard], key, tensors[key]), shards, f"reading {key}"
    )
    found = [(shard, *pair) for shard, own in enumerate(by_shard) for pair in enumerate(own)]
    kept = [(shard, number, steps) for shard, number, steps in found if len(steps)]
    require_room((sum(len(steps) for *_, steps in kept), width), 4, folder)
    return replace(
        from_episodes([steps for *_, steps in kept], str(folder)),
        files=list(map(str, shards)),
        file_of=np.array([shard for shard, *_ in kept]),
        numbers=np.array([number for _, number, _ in kept]),
        notes=[f"has {len(found) - len(kept)} episodes of no steps, which are left out."] * (len(kept) < len(found)),
    )


def _read_shard(path: Path, listed: int, key: str, tensor: _Tensor) -> list[NDArray[Any]]:
    index = shared(("index", path), lambda: tfrecord.index_of(path))
    if index.records != listed:
        raise InputError(f"{path} has {index.records} episodes, but dataset_info.json lists {listed}. Copy it again.")
    places = index.features.get(f"steps/{key}", np.empty((0, 3), np.int64))
    if len(places) < listed:
        record = np.setdiff1d(np.arange(listed), places[:, 0])[0]
        raise InputError(f"{path}, episode {record} has no {key}, which features.json declares. Set data.key.")
    with reading(path, tfrecord.FORM), path.open("rb") as file:
        return [_steps(tfrecord.read_values(file, start, end), key, tensor) for _, start, end in places.tolist()]


def _steps(values: list[bytes] | NDArray[Any], key: str, tensor: _Tensor) -> NDArray[Any]:
    if isinstance(values, list):  # a string for each step
        dtype = np.dtype(tensor.dtype).newbyteorder("<")
        size = tensor.width * dtype.itemsize
        rows = [zlib.decompressobj().decompress(it, size + 1) for it in values] if tensor.encoding == "zlib" else values
        if any(len(row) != size for row in rows):
            raise ValueError(f"a step of {key} is not the {tensor.width} {tensor.dtype} that features.json declares")
        values = np.frombuffer(b"".join(rows), dtype)
    if len(values) % tensor.width:
        raise ValueError(f"{key} has {len(values)} values, and features.json declares {tensor.width} for each step")
    # TFDS stores every integer as int64. The declared type keeps a join with float32 narrow.
    return (values.astype(tensor.dtype) if values.dtype.kind == "i" else values).reshape(-1, tensor.width)


def _in_parallel(work: Callable[[Path], Result], shards: Iterable[Path], label: str) -> list[Result]:
    """Reading and checksums let go of the interpreter's lock."""
    return list(map_blocks(work, list(shards), limits.thread_count(None), label))
