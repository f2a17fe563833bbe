"""The share of decoded steps that repeat the step before: a coarse grid turns slow motion into stairs."""

import numpy as np
import polars as pl

from tokexp.actions.tokenizer import ActionTokenizer
from tokexp.measure import Measure, Measured, MeasureInput
from tokexp_example import StillOptions


def _measure(given: MeasureInput) -> Measured:
    tokenizer, threshold = given.tokenizer, StillOptions.of(given.settings).threshold
    assert isinstance(tokenizer, ActionTokenizer)
    still, steps = np.zeros((2, tokenizer.quantizer.width), np.int64)
    for chunks in tokenizer.chunks_of(given.split.train if given.split.test is None else given.split.test):
        decoded, ends = tokenizer.decode_chunks(tokenizer.encode_chunks(chunks), chunks.context, chunks.active)
        moves = np.delete(np.abs(np.diff(decoded, axis=0)), ends[:-1] - 1, axis=0)  # within chunks only
        still += (moves <= threshold * tokenizer.quantizer.unit).sum(axis=0)
        steps += np.isfinite(moves).sum(axis=0)
    table = pl.DataFrame({"dimension": range(len(steps)), "steps": steps, "still": still})
    return Measured({"share": float(still.sum() / steps.sum()) if steps.any() else None}, {"by_dimension": table})


STILL_SHARE = Measure(_measure, better={"share": "min"})
