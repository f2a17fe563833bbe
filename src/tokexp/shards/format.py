"""The format of a folder of shards. It holds Parquet files alone, so that any Parquet reader opens it whole."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import polars as pl

from tokexp.errors import InputError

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


def read_columns(path: Path, names: list[str]) -> list[pl.Series]:
    with reading(path), path.open("rb") as file:
        order = list(pl.read_parquet_schema(file))
        # By position and without their names, since polars takes some names for patterns.
        table = pl.scan_parquet(file).select(pl.nth([order.index(name) for name in names])).collect()
        return [column.alias("") for column in table]


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (Exception, pl.exceptions.PanicException) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{path} is missing or damaged ({cause}). Copy it again, or rerun `tokexp tokenize`."
        ) from error


def _read_header(path: Path) -> Header:
    with reading(path), path.open("rb") as file:
        values = json.loads(pl.read_parquet_metadata(file)[METADATA_KEY])
        if (version := values["format_version"]) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, and this tokexp reads up to {FORMAT_VERSION}. Upgrade tokexp."
            )
        if not values["fields"]:
            raise ValueError("it has no field")
        return Header([str(field) for field in values["fields"]], int(values["vocab_size"]), str(values["tokenizer"]))
