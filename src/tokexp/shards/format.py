"""The format of a folder of shards. It holds Parquet files alone, so that any Parquet reader opens it whole."""

import json
import re
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from pathlib import Path

from tokexp import parquet
from tokexp.errors import InputError, reading

FORMAT_VERSION = 1
METADATA_KEY = "tokexp"  # of the header, as JSON, in each file's key-value metadata
RECORD = "record"
DEFAULT_FIELD = "ids"
_NAME = re.compile(r"shard-(\d{5,9})-of-(\d{5,9})\.parquet")


@dataclass(frozen=True)
class Header:
    fields: list[str]
    vocab_size: int
    tokenizer: str  # a checksum, the same for all shards that one tokenizer wrote

    def to_metadata(self) -> dict[str, str]:
        return {METADATA_KEY: json.dumps({"format_version": FORMAT_VERSION, **asdict(self)})}


def shard_name(index: int, count: int) -> str:
    return f"shard-{index:05}-of-{count:05}.parquet"


def lengths_name(field: str) -> str:
    return f"{field}_lengths"


def open_shards(folder: Path) -> tuple[Header, list[Path]]:
    """The header and the files of a whole set of shards."""
    names = sorted(path.name for path in folder.iterdir()) if folder.is_dir() else []
    counts = {int(match[2]) for name in names if (match := _NAME.fullmatch(name))}
    if len(counts) != 1 or 0 in counts:
        problem = "holds several sets of shards" if len(counts) > 1 else "is no folder of shards"
        raise InputError(f"{folder} {problem}. Give a folder that `tokexp tokenize` wrote.")
    count = counts.pop()
    files, headers = [], []
    for index in range(count):
        files.append(folder / shard_name(index, count))
        headers.append(_read_header(files[-1]))
        if headers[-1] != headers[0]:
            raise InputError(f"{files[-1]} was not written together with {files[0]}. Run `tokexp tokenize` again.")
    return headers[0], files


def reading_shard(path: Path) -> AbstractContextManager[None]:
    return reading(path, fix="Copy it again, or rerun `tokexp tokenize`.")


def _read_header(path: Path) -> Header:
    with reading_shard(path):
        values = json.loads(parquet.read_metadata(path)[METADATA_KEY.encode()])
        if (version := values["format_version"]) <= FORMAT_VERSION:
            if not values["fields"]:
                raise ValueError("it has no field")
            return Header(list(map(str, values["fields"])), int(values["vocab_size"]), str(values["tokenizer"]))
    raise InputError(
        f"{path} has format version {version}, and this tokexp reads up to {FORMAT_VERSION}. Upgrade tokexp."
    )
