"""From a log probability for each held-out id to the estimate and its checks."""

from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tokexp.analysis.bias.ngram import KneserNey
from tokexp.analysis.bias.occurrences import score_rules
from tokexp.analysis.bias.places import PlacedIds
from tokexp.analysis.bias.regression import Fit, fit_jump
from tokexp.analysis.bias.result import FITS, RULES, Estimate
from tokexp.analysis.extraction import filter_parents, window
from tokexp.corpus import join_blocks
from tokexp.domain import domain_of
from tokexp.measure import MeasureInput
from tokexp.settings import Settings
from tokexp.tokenizer.base import Tokenizer

PLACEBOS = 3
_NARROWER = (0.25, 0.5, 0.75)  # no merges are trained past the window, so other widths lie within it
_NGRAM_BYTES_PER_ID = 40  # and as many again for each order


def estimate_with_scorer(given: MeasureInput) -> Estimate:
    """With the scorer that the settings name."""
    tokenizer, merges, split, settings = given.tokenizer, given.merges, given.split, given.settings
    if split.test is None:
        fit = Fit(reason="No data is held out. Set data.holdout or data.test_path.")
        main = _row("main", settings.cutoff, settings.analysis.window, fit)
        return Estimate(RULES.to_frame(), _fits([main], merges))
    domain = domain_of(settings.data)
    held_out, bias = domain.places(tokenizer, split.test, settings), settings.analysis.bias
    if bias.scorer == "uniform":
        scores = np.full(len(held_out.sequences.ids), -np.log(tokenizer.vocab_size))
    elif bias.scorer == "probe":
        scores = given.result_of("probe").tables["scores"]["logprob"].to_numpy(writable=True)
    else:
        blocks = domain.records(tokenizer, split.train, settings)
        train = join_blocks(blocks, _NGRAM_BYTES_PER_ID * (bias.order + 1), "The n-gram model")
        scores = KneserNey(train, tokenizer.vocab_size, bias.order).log_probabilities(held_out.sequences)
    return estimate_from_scores(tokenizer, merges, held_out, scores, settings)


def estimate_from_scores(
    tokenizer: Tokenizer, merges: pl.DataFrame, held_out: PlacedIds, scores: NDArray[np.float64], settings: Settings
) -> Estimate:
    cutoff, analysis = settings.cutoff, settings.analysis
    valid = merges if analysis.min_count is None else merges.filter(pl.col("count") >= analysis.min_count)
    if analysis.window is not None:
        valid = valid.filter(pl.col("token") < cutoff + analysis.window)
    # Scored once, by the real vocabulary: at a placebo cutoff, the rules on both sides are tokens.
    scored = score_rules(valid, cutoff, held_out, scores).with_columns(
        in_vocabulary=pl.col("token") < cutoff, used=pl.col("occurrences") >= analysis.bias.min_occurrences
    )

    def kept(at: int, width: int | None) -> pl.DataFrame:
        return filter_parents(window(scored, at, width), at)

    def fit(kind: str, at: int, width: int | None) -> dict[str, Any]:
        rules = kept(at, width)
        used = rules.filter("used")
        found = fit_jump(used["token"].to_numpy(), used["mean_logprob"].to_numpy(), at)
        if kind != "placebo" and rules["in_vocabulary"].all():
            found = Fit(found.rules_in, reason=_why_no_rule_outside(tokenizer, settings, width))
        return _row(kind, at, width, found)

    reach = analysis.window if analysis.window is not None else int((~scored["in_vocabulary"]).sum())
    widths = sorted({int(reach * share) for share in _NARROWER} - {0})
    rows = [fit("main", cutoff, analysis.window), *(fit("window", cutoff, width) for width in widths)]
    rows += [fit("placebo", *placebo) for placebo in _placebos(tokenizer.merges, reach)]
    rules = kept(cutoff, analysis.window)
    rules = rules.with_columns(text=pl.Series(tokenizer.describe(rules["token"].to_list(), merges), dtype=pl.String))
    return Estimate(rules.select(RULES.names()), _fits(rows, merges))


def _placebos(in_vocabulary: pl.DataFrame, width: int) -> list[tuple[int, int]]:
    """Cutoffs one window apart, with their windows among the merges in the vocabulary: narrowed, if none would fit."""
    tokens = in_vocabulary["token"].to_numpy()
    first, end = (int(tokens.min()), int(tokens.max()) + 1) if len(tokens) else (0, 0)
    width = min(width, (end - first) // 2)
    cutoffs = [end - step * width for step in range(1, PLACEBOS + 1)]
    return [(cutoff, width) for cutoff in cutoffs if width and cutoff - width >= first]


def _why_no_rule_outside(tokenizer: Tokenizer, settings: Settings, width: int | None) -> str:
    if tokenizer.why_no_merges:
        return f"No rules can be compared: {tokenizer.why_no_merges}."
    if not settings.tokenizer.stages:
        return f"tokenizer={settings.tokenizer.name} has no merges to compare. Choose a family that has."
    if not width:
        return "No rule was trained past the cutoff. Set analysis.window to a number above 0."
    return (
        "No rule lies past the cutoff: the merges end before it, or analysis.min_count leaves none there. "
        "Lower vocab_size, or use more data."
    )


def _row(kind: str, cutoff: int, width: int | None, fit: Fit) -> dict[str, Any]:
    return {"kind": kind, "cutoff": cutoff, "window": width, **asdict(fit)}


def _fits(rows: list[dict[str, Any]], merges: pl.DataFrame) -> pl.DataFrame:
    has_offsets = merges["offset"].is_not_null().any()
    return pl.DataFrame([row | {"approximate": has_offsets and row["kind"] != "placebo"} for row in rows], FITS)
