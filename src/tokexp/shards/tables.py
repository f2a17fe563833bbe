"""A corpus as tables with a row for each record: its ids, and what else decoding them takes."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tokexp.corpus import Corpus, Ends, IdSequences, lengths_of, starts_of
from tokexp.domain import domain_of
from tokexp.errors import InputError
from tokexp.settings import Settings
from tokexp.shards.format import DEFAULT_FIELD, lengths_name
from tokexp.tokenizer.base import Tokenizer


@dataclass(frozen=True)
class Portion:
    """What one job encodes. None stands for no record."""

    own: Corpus | None
    skipped: int = 0  # the episodes of the parts before it

    def rows(
        self, tokenizer: Tokenizer, settings: Settings, stride: int | None
    ) -> Iterable[tuple[IdSequences, pl.DataFrame | None]]:
        domain = domain_of(settings.data)
        return () if self.own is None else domain.shard_rows(tokenizer, self.own, settings, stride, self.skipped)


def field_tables(
    rows: Iterable[tuple[IdSequences, pl.DataFrame | None]], details: Mapping[str, Any], field: str
) -> Iterator[pl.DataFrame]:
    """There is a table even without a record, to give the columns. A detail that is not given is null."""
    prefix = "" if field == DEFAULT_FIELD else f"{field}_"
    nothing = IdSequences(np.empty(0, np.int32), np.empty(0, np.int64))
    for block, given in chain([(nothing, None)], rows):
        columns = {field: list_column(block.ids, block.ends), lengths_name(field): lengths_of(block.ends)}
        for name, kind in details.items():
            column = given[name] if given is not None and name in given else pl.repeat(None, len(block), eager=True)
            columns[prefix + name] = column.cast(kind)
        yield pl.DataFrame(columns)


def side_by_side(streams: Mapping[str, Iterator[pl.DataFrame]]) -> Iterator[pl.DataFrame]:
    """The rows of several fields together, though each comes in blocks of its own size."""
    held = {field: next(stream) for field, stream in streams.items()}
    yield pl.DataFrame([column for table in held.values() for column in table.clear()])
    done = 0
    while True:
        for field, stream in streams.items():
            if held[field].is_empty():
                held[field] = next((table for table in stream if len(table)), held[field])
        sizes = {field: len(table) for field, table in held.items()}
        count = min(sizes.values())
        if count == 0 and any(sizes.values()):
            short = min(sizes, key=sizes.__getitem__)
            raise InputError(f"The field {short} ends after {done} records, and others go on. Give each record all.")
        if count == 0:
            return
        yield pl.DataFrame([column for table in held.values() for column in table.head(count)])
        held = {field: table.slice(count) for field, table in held.items()}
        done += count


def list_column(values: NDArray[Any], ends: Ends) -> pl.Series:
    bounds = pl.DataFrame({"start": starts_of(ends), "length": lengths_of(ends)})
    whole = pl.lit(pl.Series(values).implode()).first()
    return bounds.select(whole.list.slice("start", "length") if len(ends) else whole.head(0)).to_series()
