"""Loading, quantizing and training, each through the cache."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from logging.handlers import BufferingHandler

import numpy as np
import polars as pl

from tokexp import merges as merge_table
from tokexp import sources
from tokexp.actions.corpus import Cells, Episodes
from tokexp.bundle import Bundle
from tokexp.corpus import Corpus, Split
from tokexp.pipeline import training
from tokexp.pipeline.cache import Cache
from tokexp.pipeline.checks import is_prefix_stable
from tokexp.pipeline.data import require_same_data
from tokexp.pipeline.training import Prepared, Trained
from tokexp.settings import Settings
from tokexp.stages.base import REACHED
from tokexp.tokenizer.parts import TokenizerParts

log = logging.getLogger(__name__)


def open_cache(settings: Settings, fingerprint: dict[str, str], *, enabled: bool) -> Cache:
    reading = settings.data.model_dump(exclude={"path", "test_path", "chunk", "stride"})
    return Cache(enabled, [fingerprint, reading, settings.seed], lambda: require_same_data(settings, fingerprint))


def load_split(settings: Settings, cache: Cache) -> Split:
    if settings.data.kind == "text" or settings.data.is_generated:  # streamed, or quicker made than read
        return sources.load_split(settings.data, settings.seed)
    entry = cache.entry("loaded")
    with entry.locked():
        if (kept := entry.read()) is not None:
            for warning in kept.part("reading").values["warnings"]:
                log.warning("%s", warning)
            return Split(_unpack(kept.part("train")), _unpack(kept.part("test")) if "test" in kept.values else None)
        with _warnings_of_sources() as records:
            split = sources.load_split(settings.data, settings.seed)
            reading = Bundle({"warnings": [record.getMessage() for record in records]})
        sides = {name: side for name, side in (("train", split.train), ("test", split.test)) if side is not None}
        entry.write(lambda: Bundle.nest(reading=reading, **{name: _pack(side) for name, side in sides.items()}))
        return split


def prepare(corpus: Corpus, settings: Settings, cache: Cache) -> Prepared:
    if not isinstance(corpus, Episodes):
        return training.prepare(corpus, settings)
    entry = cache.entry("quantized", _preparation(settings))
    with entry.locked():
        if (kept := entry.read()) is not None:
            return Prepared(corpus, Cells(**kept.part("cells").arrays), kept.part("quantizer"))
        prepared = training.prepare(corpus, settings)
        entry.write(lambda: Bundle.nest(cells=_pack(prepared.corpus), quantizer=prepared.quantizer or Bundle()))
        return prepared


def train(prepared: Prepared, settings: Settings, cache: Cache, *, always: bool) -> Trained:
    """Timings are the point of `always` and of repeats, so those never take the cache's merges."""
    if always or settings.repeats > 1:
        repeats = [training.train(prepared, settings) for _ in range(settings.repeats)]
        if not all(other.merges.equals(repeats[0].merges) for other in repeats[1:]):
            raise RuntimeError("repeats of one training gave different merges")
        return replace(repeats[0], profiles=tuple(profile for one in repeats for profile in one.profiles))
    entry = cache.entry("trained", training_identity(settings))
    with entry.locked():
        kept = entry.read()
        if kept is not None and (reused := _cut(kept, settings)) is not None:
            return reused
        trained = training.train(prepared, settings)
        if kept is None or kept.part("training").values["limit"] <= settings.training_limit:
            entry.write(lambda: _pack_trained(trained, settings))
        return trained


def training_identity(settings: Settings) -> object:
    """What determines the merges, beside the data. Sizes that share a prefix share an identity."""
    return [
        _preparation(settings),
        settings.tokenizer.model_dump(exclude={"path"}),  # the data's fingerprint covers that file
        settings.lookahead,
        None if is_prefix_stable(settings) else [settings.vocab_size, settings.analysis.window],
    ]


@contextmanager
def _warnings_of_sources() -> Iterator[list[logging.LogRecord]]:
    logger, handler = logging.getLogger(sources.__name__), BufferingHandler(sys.maxsize)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)


def _preparation(settings: Settings) -> object:
    quantizer = settings.quantizer.model_dump() if settings.data.is_real_valued else None
    return [settings.data.chunk, settings.data.stride, quantizer]


def _cut(kept: Bundle, settings: Settings) -> Trained | None:
    """The kept training as this vocabulary size would have ended it, if it holds that."""
    parts, facts = TokenizerParts.from_bundle(kept.part("parts")), kept.part("training").values
    # An alphabet that fills its vocabulary may have been trimmed to fit, and suits no other size.
    same_alphabet = parts.cutoff == settings.cutoff or (
        facts["atom_count"] < parts.cutoff and facts["atom_count"] <= settings.cutoff
    )
    if not same_alphabet or (facts["limit"] < settings.training_limit and facts["stop_reason"] == REACHED):
        return None
    columns = kept.part("merges").arrays
    merges = pl.DataFrame(
        [pl.Series(name, columns[name]).set(pl.Series(columns[f"{name}_null"]), None) for name in merge_table.SCHEMA]
    ).cast(merge_table.SCHEMA)
    if facts["limit"] > settings.training_limit:
        merges = merges.filter(pl.col("token") < settings.training_limit)
    reached = bool(settings.tokenizer.stages) and training.reaches_limit(facts["atom_count"], merges, settings)
    return Trained(
        replace(parts, cutoff=settings.cutoff, encoder=settings.encoder),
        merges,
        facts["atom_count"],
        facts["corpus_atoms"],
        REACHED if reached else facts["stop_reason"],
        profiles=(),
    )


def _pack_trained(trained: Trained, settings: Settings) -> Bundle:
    facts = {
        "atom_count": trained.atom_count,
        "corpus_atoms": trained.corpus_atoms,
        "stop_reason": trained.stop_reason,
        "limit": settings.training_limit,
    }
    columns = {}
    for column in trained.merges:
        is_text = column.dtype == pl.String
        columns[column.name] = np.array(column.to_list(), str) if is_text else column.fill_null(0).to_numpy()
        columns[f"{column.name}_null"] = column.is_null().to_numpy()
    return Bundle.nest(parts=trained.parts.to_bundle(), training=Bundle(facts), merges=Bundle({}, columns))


def _pack(corpus: Corpus) -> Bundle:
    if isinstance(corpus, Episodes):
        return Bundle({"names": corpus.names}, {"values": corpus.values, "ends": corpus.ends})
    assert isinstance(corpus, Cells)
    return Bundle({}, {"values": corpus.values, "ends": corpus.ends, "bins": corpus.bins})


def _unpack(bundle: Bundle) -> Episodes | Cells:
    if "bins" in bundle.arrays:
        return Cells(**bundle.arrays)
    names = bundle.values["names"]
    return Episodes(bundle.arrays["values"], bundle.arrays["ends"], None if names is None else tuple(names))
