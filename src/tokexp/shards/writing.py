"""`tokexp tokenize`: a run's tokenizer, applied to its own splits or to other files."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tokexp import sources
from tokexp.corpus import Corpus
from tokexp.domain import domain_of
from tokexp.errors import InputError
from tokexp.files import atomic_file, atomic_folder
from tokexp.pipeline.data import MOVED_KEYS, open_split
from tokexp.settings.data import DataSettings
from tokexp.settings.flat import amend, reading_values
from tokexp.shards.destination import check_destination, run_inputs
from tokexp.shards.format import DEFAULT_FIELD, RECORD, Header, lengths_name, shard_name
from tokexp.shards.tables import field_tables, side_by_side
from tokexp.sources.loading import input_paths
from tokexp.store import layout
from tokexp.store.run import Run
from tokexp.store.writer import checksum

SPLITS = ("@train", "@test")
SHARD_TOKENS = 2**23
SHARD_RECORDS = 2**20


@dataclass(frozen=True)
class Written:
    shards: int
    records: int
    tokens: int
    empty: int  # records with an empty field


def tokenize(
    run: Run,
    source: str,
    out: Path,
    *,
    fields: Sequence[str] = (),
    overwrite: bool = False,
    overrides: Mapping[str, Any] | None = None,
) -> Written:
    overrides = dict(overrides or {})
    allowed = MOVED_KEYS if source in SPLITS else _reading_keys(run)
    if unknown := overrides.keys() - set(allowed):
        raise InputError(f"{min(unknown)} does not apply to {source}, which takes only {', '.join(allowed)}.")
    is_file = source not in SPLITS and (not source.startswith("@") or Path(source).exists())
    out = check_destination(out, run_inputs(run, [source] if is_file else overrides.values()), overwrite=overwrite)
    corpora = _read_files(run, source, fields, overrides) if is_file else _read_split(run, source, fields, overrides)

    tokenizer = run.tokenizer()
    identity = "".join(checksum(run.folder / name)[:16] for name in (layout.TOKENIZER, layout.MERGES))
    header = Header(list(corpora), tokenizer.vocab_size, identity)
    streams = {field: field_tables(tokenizer, corpus, run.settings, field) for field, corpus in corpora.items()}
    with atomic_folder(out, replace=overwrite) as folder:
        return write_shards(side_by_side(streams), header, folder)


def write_shards(tables: Iterable[pl.DataFrame], header: Header, folder: Path) -> Written:
    shards = records = tokens = empty = 0
    for shard in _cut(tables, header):
        buffer = io.BytesIO()  # through memory, so that a full disk surfaces as the OSError that it is
        shard.insert_column(0, pl.Series(RECORD, records + np.arange(len(shard))))
        shard.write_parquet(buffer, metadata=header.to_metadata())
        with atomic_file(folder / str(shards)) as file:
            file.write(buffer.getbuffer())
        lengths = _lengths(shard, header)
        shards, records = shards + 1, records + len(shard)
        tokens, empty = tokens + int(lengths.sum()), empty + int((lengths.min(axis=0) == 0).sum())
    for index in range(shards):
        (folder / str(index)).rename(folder / shard_name(index, shards))
    return Written(shards, records, tokens, empty)


def _lengths(table: pl.DataFrame, header: Header) -> NDArray[np.int64]:
    """[fields, records]"""
    return np.stack([table[lengths_name(field)].to_numpy() for field in header.fields])


def _cut(tables: Iterable[pl.DataFrame], header: Header) -> Iterator[pl.DataFrame]:
    """A shard ends with the record that fills it."""
    held: list[pl.DataFrame] = []
    tokens = records = 0
    for table in tables:
        while len(table):
            totals = tokens + np.cumsum(_lengths(table, header).sum(axis=0))
            count = min(int(np.searchsorted(totals, SHARD_TOKENS)) + 1, SHARD_RECORDS - records, len(table))
            held.append(table.head(count))
            table, tokens, records = table.slice(count), int(totals[count - 1]), records + count
            if tokens >= SHARD_TOKENS or records == SHARD_RECORDS:
                yield pl.concat(held, rechunk=True)
                held, tokens, records = [], 0, 0
    if held:
        yield pl.concat(held, rechunk=True)


def _read_split(run: Run, source: str, fields: Sequence[str], moved: dict[str, Any]) -> dict[str, Corpus]:
    if source not in SPLITS:
        raise InputError(f"There is no split {source}. Give @train, @test or a path.")
    if fields:
        raise InputError(f"{source} has the one field that the run read. For --field, give the files as INPUT.")
    split = open_split(run, moved)
    corpus = split.train if source == "@train" else split.test
    if corpus is None:
        raise InputError(f"{run.folder} held out no data, so it has no @test. Give @train or a path.")
    return {DEFAULT_FIELD: corpus}


def _read_files(run: Run, source: str, fields: Sequence[str], overrides: dict[str, Any]) -> dict[str, Corpus]:
    data, tokenizer = amend(run.settings, overrides, []).data, run.tokenizer()
    if fields:
        _check_fields(fields, source, data)
    choices = {field: data.model_copy(update={"key": field, "columns": None}) for field in fields}
    corpora = {field: sources.read_corpus(source, own) for field, own in (choices or {DEFAULT_FIELD: data}).items()}
    conform = domain_of(data).conform
    return {field: conform(corpus, tokenizer, lambda: open_split(run).train) for field, corpus in corpora.items()}


def _reading_keys(run: Run) -> list[str]:
    """The overrides that go with files."""
    return [key for key in reading_values(run.settings) if key not in ("data.name", "data.holdout")]


def _check_fields(fields: Sequence[str], source: str, data: DataSettings) -> None:
    suffixes = ("", "_lengths", *(f"_{name}" for name in domain_of(data).detail_names))
    names = [RECORD, *(field + suffix for field in fields for suffix in suffixes)]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"The shards would have two columns named {repeated}. Give each --field once, or rename it.")
    for path in input_paths(source, data):
        if not domain_of(data).has_fields(path):
            raise InputError(f"{path} has no fields. Leave out --field, or give files such as JSON Lines or Parquet.")
