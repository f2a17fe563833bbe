"""A corpus as tables with a row for each record: its ids, and what else decoding them takes."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl
from numpy.typing import NDArray

from tokexp.corpus import Corpus, Ends, lengths_of, starts_of
from tokexp.domain import domain_of
from tokexp.errors import InputError
from tokexp.settings import Settings
from tokexp.shards.format import DEFAULT_FIELD, lengths_name
from tokexp.tokenizer.base import Tokenizer


def field_tables(tokenizer: Tokenizer, corpus: Corpus, settings: Settings, field: str) -> Iterator[pl.DataFrame]:
    domain = domain_of(settings.data)
    details = domain.record_details(corpus, settings)
    if details is not None and field != DEFAULT_FIELD:
        details = details.rename(lambda name: f"{field}_{name}")
    done = 0
    for block in domain.records(tokenizer, corpus, settings):
        table = pl.DataFrame({field: list_column(block.ids, block.ends), lengths_name(field): lengths_of(block.ends)})
        yield table if details is None else table.hstack(details.slice(done, len(block)))
        done += len(block)


def side_by_side(streams: Mapping[str, Iterator[pl.DataFrame]]) -> Iterator[pl.DataFrame]:
    """The rows of several fields together, though each comes in blocks of its own size."""
    held = {field: pl.DataFrame() for field in streams}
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
    return bounds.select(whole.list.slice("start", "length")).to_series()
