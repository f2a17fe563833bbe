"""A model's own log probabilities, checked against the held-out ids."""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tokexp.corpus import IdSequences, lengths_of, starts_of
from tokexp.errors import InputError, reading
from tokexp.sources.paths import find_files

COLUMNS = ("record", "position", "id", "logprob")
_ROUNDING = 1e-3  # a certain token's log probability may come out just above 0
_FIX = "Score the shards of `tokexp tokenize RUN @test OUT`, with a row for each id; both numberings start at 0."


def read_scores(path: str, held_out: IdSequences) -> NDArray[np.float64]:
    """One log probability for each id of `held_out`, from rows in any order."""
    record, position, ids, logprob = _read_columns(path)
    lengths, starts = lengths_of(held_out.ends), starts_of(held_out.ends)

    def refuse(faults: NDArray[np.bool_], problem: str, fix: str = _FIX) -> None:
        if faults.any():
            row = int(faults.argmax())
            words = problem.format(id=ids[row], logprob=logprob[row])
            raise InputError(
                f"{path}, record {record[row]}, position {position[row]}: {words} "
                f"({faults.sum():,} of {len(faults):,} rows). {fix}"
            )

    refuse((record < 0) | (record >= len(lengths)), f"@test has only the records 0 to {len(lengths) - 1}")
    refuse((position < 0) | (position >= lengths[record]), "the record has no such position")
    index = starts[record] + position
    refuse(ids != held_out.ids[index], "the id is {id}, and @test has another there")
    times = np.bincount(index, minlength=len(held_out.ids))
    refuse(times[index] > 1, "it is scored more than once")
    if (missing := np.flatnonzero(times == 0)).size:
        first = int(np.searchsorted(held_out.ends, missing[0], side="right"))
        hint = "Put a start token before each record, so that its first id gets a score too."
        raise InputError(
            f"{path} has no score for record {first}, position {missing[0] - starts[first]} ({len(missing):,} of "
            f"{len(times):,} positions are missing). {hint if np.isin(missing, starts).all() else _FIX}"
        )
    refuse(~np.isfinite(logprob), "logprob is {logprob}", "Give finite numbers.")
    refuse(logprob > _ROUNDING, "logprob is {logprob}", "Give natural logs of probabilities, not losses or logits.")
    scores = np.empty(len(held_out.ids))
    scores[index] = logprob
    return scores


def _read_columns(path: str) -> list[NDArray[Any]]:
    tables = []
    for file in find_files(path, [".parquet"]):
        with reading(file, "a Parquet file"):
            table = pl.scan_parquet(file.absolute(), glob=False, hive_partitioning=False)
            schema = table.collect_schema()
            for name in COLUMNS:
                is_score = name == "logprob"
                if name not in schema or not (schema[name].is_numeric() if is_score else schema[name].is_integer()):
                    raise InputError(
                        f"{file} needs a column {name} of {'numbers' if is_score else 'integers'}, and has "
                        f"{dict(schema)}. Write a row for each held-out id, with {', '.join(COLUMNS)}."
                    )
            tables.append(
                table.select(pl.col(COLUMNS[:3]).cast(pl.Int64), pl.col("logprob").cast(pl.Float64)).collect()
            )
        for column in tables[-1]:
            if column.has_nulls():
                raise InputError(f"{file}, row {column.is_null().arg_true()[0]}: {column.name} is null. {_FIX}")
    return [column.to_numpy() for column in pl.concat(tables)]
