"""Metrics of cells and actions, from ids that were really encoded and decoded."""

from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokexp.actions.corpus import Cells, Episodes
from tokexp.actions.families.cells import CellTokenizer
from tokexp.actions.options import StepData
from tokexp.actions.quantizers.chunks import Cuts, Floats, chunk_cells, places_in
from tokexp.actions.robustness import robustness
from tokexp.actions.tokenizer import ActionTokenizer
from tokexp.analysis.evaluation import Evaluation, IdTally, Metrics, RoundTripError
from tokexp.corpus import lengths_of
from tokexp.settings import Settings
from tokexp.tokenizer.base import Tokenizer

_SAMPLE_STEPS = 300
_SAMPLE_SHAPES = 12


def evaluate_cells(tokenizer: Tokenizer, cells: Cells, settings: Settings) -> Evaluation:
    assert isinstance(tokenizer, CellTokenizer)
    chunks = chunk_cells(cells, StepData.of(settings), training=False)
    active = chunks.active
    sequences = tokenizer.encode_cells(chunks)
    decoded = tokenizer.decode_cells(sequences, active)
    if not (np.array_equal(decoded.ends, chunks.ends) and np.array_equal(decoded.values, chunks.values)):
        raise RoundTripError("Decoding the ids did not give back the cells that were encoded.")
    tally = IdTally(tokenizer.vocab_size)
    tally.add(sequences, _cell_count(chunks))
    metrics = _rates(Cuts.of(cells.ends, StepData.of(settings).chunk), lengths_of(sequences.ends), settings)
    return Evaluation(tally, metrics, _sample(tokenizer, tally, None, len(cells.bins)))


def evaluate_actions(tokenizer: Tokenizer, episodes: Episodes, settings: Settings) -> Evaluation:
    assert isinstance(tokenizer, ActionTokenizer)
    quantizer = tokenizer.quantizer
    tally = IdTally(tokenizer.vocab_size)
    errors, whole_errors = _Errors(quantizer.width), _Errors(quantizer.width)
    lengths, opening = [], np.empty((0, quantizer.width))
    shown = min(int(episodes.ends[0]), _SAMPLE_STEPS)
    jumps = 0
    for chunks in tokenizer.chunks_of(episodes):
        sequences = tokenizer.encode_chunks(chunks)
        decoded, ends = tokenizer.decode_chunks(sequences, chunks.context, chunks.active)
        if not np.array_equal(ends, chunks.ends) or not np.array_equal(np.isnan(decoded), np.isnan(chunks.values)):
            raise RoundTripError("Decoding the ids did not give back the steps and dimensions that were encoded.")
        missed = np.abs(quantizer.dimensions.difference(decoded, chunks.values))
        error = missed / quantizer.unit
        cells = quantizer.quantize(chunks)
        # A search may spend error on saving tokens, of which there are at most as many as cells.
        cost = quantizer.transform.token_cost(tokenizer.encoder) if tokenizer.searches else 0
        if fault := quantizer.broken_promise(missed, chunks, cost * lengths_of(cells.ends) * len(cells.bins)):
            raise RoundTripError(fault)
        tally.add(sequences, _cell_count(cells))
        lengths.append(lengths_of(sequences.ends))
        goes_on = np.asarray(quantizer.jump_digits(cells).any(axis=1))
        jumps += int(np.count_nonzero(goes_on[:-1] & ~goes_on[1:]))
        if quantizer.chunk is None:
            errors.add(error)
        else:
            steps = np.repeat(chunks.steps, quantizer.chunk)
            errors.add(error[places_in(ends) < steps])
            whole_errors.add(error[steps == quantizer.chunk])
        opening = np.concatenate([opening, decoded[: shown - len(opening)]])

    metrics = _rates(Cuts.of(episodes.ends, quantizer.chunk), np.concatenate(lengths), settings)
    metrics |= {"escapes": jumps} | errors.overall("") | errors.by_dimension(quantizer.unit)
    if quantizer.chunk is not None:
        metrics |= whole_errors.overall("whole_")
    metrics |= robustness(tokenizer, episodes, tally.counts)
    sample = _sample(tokenizer.cells, tally, episodes.names, quantizer.width)
    sample["trajectory"] = {"input": _plain(episodes.values[:shown]), "decoded": _plain(opening)}
    return Evaluation(tally, metrics, sample)


class _Errors:
    """Absolute errors in normalised units, added a block at a time. NaN is an absent dimension."""

    def __init__(self, width: int) -> None:
        self.counts = np.zeros(width, np.int64)
        self.squares = np.zeros(width)
        self.largest = np.zeros(width)

    def add(self, errors: Floats) -> None:
        absent = np.isnan(errors)
        errors = np.where(absent, 0, errors)
        self.counts += len(errors) - absent.sum(axis=0)
        self.squares += np.einsum("ij,ij->j", errors, errors)
        self.largest = np.maximum(self.largest, errors.max(axis=0, initial=0))

    def overall(self, prefix: str) -> Metrics:
        count = self.counts.sum()
        return {
            f"{prefix}rmse": float(np.sqrt(self.squares.sum() / count)) if count else None,
            f"{prefix}max_error": float(self.largest.max()) if count else None,
        }

    def by_dimension(self, unit: Floats) -> Metrics:
        rmse = np.sqrt(self.squares / np.maximum(self.counts, 1))
        columns = {"rmse": rmse, "max_error": self.largest}
        columns |= {f"{name}_units": column * unit for name, column in columns.items()}
        return {
            f"{name}_dim_{dimension}": float(value) if self.counts[dimension] else None
            for name, column in columns.items()
            for dimension, value in enumerate(column)
        }


def _cell_count(cells: Cells) -> int:
    return int(lengths_of(cells.ends) @ cells.active.sum(axis=1))


def _rates(cuts: Cuts, tokens: NDArray[np.int64], settings: Settings) -> Metrics:
    """`tokens` has a count for each chunk. Padding costs tokens, but is no step."""
    steps = cuts.steps
    metrics: Metrics = {"steps": int(steps.sum()), "tokens_per_step": float(tokens.sum() / steps.sum())}
    if StepData.of(settings).chunk is not None:
        whole = steps == cuts.length
        metrics["padded_chunks"] = int(np.count_nonzero(~whole))
        metrics["whole_tokens_per_step"] = float(tokens[whole].sum() / steps[whole].sum()) if whole.any() else None
    return metrics


def _sample(tokenizer: CellTokenizer, tally: IdTally, names: tuple[str, ...] | None, width: int) -> dict[str, Any]:
    """The most used merged tokens, then the most used of the rest that span several steps."""
    atoms = int(tokenizer.bins.sum())
    ranked = atoms + np.argsort(-tally.counts[atoms:], kind="stable")
    used = ranked[tally.counts[ranked] > 0].tolist()
    found = ((token, tokenizer.token_cells([token], tokenizer.merges)[0]) for token in used)
    most_used = list(islice(found, _SAMPLE_SHAPES))
    over_time = islice(((token, cells) for token, cells in found if cells[-1, 0] > 0), _SAMPLE_SHAPES)
    shapes = [
        {"token": token, "count": int(tally.counts[token]), "cells": cells.tolist()}
        for token, cells in [*most_used, *over_time]
    ]
    return {"dimensions": list(names or (f"d{dimension}" for dimension in range(width))), "shapes": shapes}


def _plain(values: NDArray[Any]) -> Any:
    return np.where(np.isnan(values), None, values.astype(object)).tolist()  # type: ignore[call-overload]
