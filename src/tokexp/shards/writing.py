"""`tokexp tokenize`: a run's tokenizer, applied to its own splits or to other files."""

import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from fractions import Fraction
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
from tokexp.pipeline.new_data import reading_keys, unweighted
from tokexp.progress import progress_bar
from tokexp.settings.data import DataSettings
from tokexp.settings.flat import amend
from tokexp.shards.destination import check_destination, run_inputs
from tokexp.shards.flat import end_id, write_flat
from tokexp.shards.format import DEFAULT_FIELD, RECORD, WHOLE, Header, Part, Written, lengths_name, part_in, shard_name
from tokexp.shards.tables import Portion, field_tables, side_by_side
from tokexp.sources.loading import input_paths, warn_of_skipped
from tokexp.store import layout
from tokexp.store.run import Run
from tokexp.store.writer import checksum
from tokexp.tokenizer.base import Tokenizer

SPLITS = ("@train", "@test")
SHARD_TOKENS = 2**23
SHARD_RECORDS = 2**20


def tokenize(
    run: Run,
    source: str,
    out: Path,
    *,
    fields: Sequence[str] = (),
    overwrite: bool = False,
    overrides: Mapping[str, Any] | None = None,
    part: Part = WHOLE,
    is_flat: bool = False,
    eos: str | None = None,
    stride: int | None = None,
) -> Written:
    overrides = dict(overrides or {})
    allowed = MOVED_KEYS if source in SPLITS else reading_keys(run.settings)
    if unknown := overrides.keys() - set(allowed):
        raise InputError(f"{min(unknown)} does not apply to {source}, which takes only {', '.join(allowed)}.")
    if stride is not None and stride < 1:
        raise InputError(f"--stride {stride} is not possible. Give at least 1.")
    if is_flat and len(fields) > 1:
        raise InputError("A flat file holds one field. Write each --field to a folder of its own.")
    _require_own_folder(out, part)
    is_file = source not in SPLITS and (not source.startswith("@") or Path(source).exists())
    out = check_destination(out, run_inputs(run, [source] if is_file else overrides.values()), overwrite=overwrite)
    tokenizer = run.tokenizer()
    end = end_id(tokenizer, eos) if is_flat else None
    with progress_bar("reading the data", None):
        if is_file:
            portions = _read_files(run, tokenizer, source, fields, overrides, part)
        else:
            portions = {DEFAULT_FIELD: _portion(_read_split(run, source, fields, overrides), run.settings.data, part)}

    identity = "".join(checksum(run.folder / name)[:16] for name in (layout.TOKENIZER, layout.MERGES))
    header = Header(list(portions), tokenizer.vocab_size, identity, part)
    rows = {field: own.rows(tokenizer, run.settings, stride) for field, own in portions.items()}
    with atomic_folder(out, replace=overwrite) as folder, progress_bar("tokenizing", None):
        if end is None:
            details = domain_of(run.settings.data).details
            streams = {field: field_tables(own, details, field) for field, own in rows.items()}
            written = write_shards(side_by_side(streams), header, folder)
        else:
            written = write_flat((ids for ids, _ in rows[header.fields[0]]), end, header, folder)
        _require_own_folder(out, part)  # another job of the array may have been quicker
    return written


def _require_own_folder(out: Path, part: Part) -> None:
    if (other := part_in(out)) is not None and other != part and other.of == part.of:
        raise InputError(
            f"{out} holds the part {other}. Give each part a folder of its own, such as shards/{part.number}."
        )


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
    return Written(shards, records, tokens, empty, f"shards: {shards}")


def _lengths(table: pl.DataFrame, header: Header) -> NDArray[np.int64]:
    """[fields, records]"""
    return np.stack([table[lengths_name(field)].to_numpy() for field in header.fields])


def _cut(tables: Iterable[pl.DataFrame], header: Header) -> Iterator[pl.DataFrame]:
    """A shard ends with the record that fills it. Without any record there is one shard, to show that none is lost."""
    held: list[pl.DataFrame] = []
    tokens = records = shards = 0
    for table in tables:
        nothing = table.clear()
        while len(table):
            totals = tokens + np.cumsum(_lengths(table, header).sum(axis=0))
            count = min(int(np.searchsorted(totals, SHARD_TOKENS)) + 1, SHARD_RECORDS - records, len(table))
            held.append(table.head(count))
            table, tokens, records = table.slice(count), int(totals[count - 1]), records + count
            if tokens >= SHARD_TOKENS or records == SHARD_RECORDS:
                yield pl.concat(held, rechunk=True)
                held, tokens, records, shards = [], 0, 0, shards + 1
    if held or not shards:
        yield pl.concat(held or [nothing], rechunk=True)


def _read_split(run: Run, source: str, fields: Sequence[str], moved: dict[str, Any]) -> Corpus:
    if source not in SPLITS:
        raise InputError(f"There is no split {source}. Give @train, @test or a path.")
    if fields:
        raise InputError(f"{source} has the one field that the run read. For --field, give the files as INPUT.")
    split = open_split(run, moved)
    corpus = split.train if source == "@train" else split.test
    if corpus is None:
        raise InputError(f"{run.folder} held out no data, so it has no @test. Give @train or a path.")
    return corpus


def _read_files(
    run: Run, tokenizer: Tokenizer, source: str, fields: Sequence[str], overrides: dict[str, Any], part: Part
) -> dict[str, Portion]:
    data = unweighted(amend(run.settings, overrides, []).data)
    domain = domain_of(data)
    if fields:
        _check_fields(fields, source, data)
    warn_of_skipped([source], data)

    def read(own: DataSettings) -> Portion:
        if (corpus := domain.read_part(source, own, *part.shares)) is not None:
            return Portion(corpus)
        whole = domain.conform(sources.read_corpus(source, own), tokenizer, lambda: open_split(run).train)
        return _portion(whole, own, part)

    choices = {field: data.model_copy(update={"key": field, "columns": None}) for field in fields}
    return {field: read(own) for field, own in (choices or {DEFAULT_FIELD: data}).items()}


def _portion(whole: Corpus, data: DataSettings, part: Part) -> Portion:
    if part == WHOLE:
        return Portion(whole)
    domain, (start, stop) = domain_of(data), part.shares
    before = domain.part(whole, Fraction(0), start) if domain.details else None
    return Portion(domain.part(whole, start, stop), 0 if before is None else len(before))


def _check_fields(fields: Sequence[str], source: str, data: DataSettings) -> None:
    suffixes = ("", "_lengths", *(f"_{name}" for name in domain_of(data).details))
    names = [RECORD, *(field + suffix for field in fields for suffix in suffixes)]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise InputError(f"The shards would have two columns named {repeated}. Give each --field once, or rename it.")
    for path in input_paths(source, data):
        if not domain_of(data).has_fields(path):
            raise InputError(f"{path} has no fields. Leave out --field, or give files such as JSON Lines or Parquet.")
