"""Fits a quantizer to training episodes. It sees the vocabulary's size and the family only through `derived`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokexp._native.actions import JUMP_DIGITS
from tokexp.actions.corpus import Cells, Episodes
from tokexp.actions.options import QuantizerOptions, StepData
from tokexp.actions.quantizers.chunks import Cuts, Floats, cut
from tokexp.actions.quantizers.quantizer import Layout, Quantizer, transform_class
from tokexp.actions.quantizers.transform import Blocks, Frame, Transform
from tokexp.bundle import Bundle
from tokexp.corpus import ends_of, lengths_of, starts_of
from tokexp.errors import InputError
from tokexp.settings import Settings


def fit(episodes: Episodes, settings: Settings) -> tuple[Bundle, Cells]:
    """The quantizer's state, and the cells of the training chunks."""
    options, data = QuantizerOptions.chosen(settings.quantizer), StepData.of(settings)
    options = options.model_copy(update=options.derived(settings))
    kind, chunk, width = transform_class(options), data.chunk, episodes.values.shape[1]
    Cuts.of(episodes.ends, chunk, data.stride).require_memory(width * 8)
    frame = Frame(chunk, units_of(episodes), _start_of(episodes, kind.uses_context))
    blocks: Blocks = partial(cut, episodes, frame.start, chunk, data.stride)
    size = kind.sample_size(frame)
    sample = partial(cut, episodes, frame.start, chunk, max(len(episodes.values) // size, 1)) if size else blocks
    fitted = kind.fit(options, frame, sample)
    transform, layout = kind(options, frame, fitted), Layout(options.layout, chunk or 0, width)
    arrays: dict[str, NDArray[Any]] = {"unit": frame.unit, "start": frame.start, **fitted}
    arrays["low"], arrays["width"] = _usual_levels(options, transform, layout, blocks)
    state = Bundle({"settings": options.model_dump(include=set(type(options).model_fields)), "chunk": chunk}, arrays)
    quantizer = Quantizer(state)
    parts = [quantizer.quantize(chunks) for chunks in blocks()]
    ends = ends_of(np.concatenate([lengths_of(part.ends) for part in parts]))
    return state, Cells(np.concatenate([part.values for part in parts]), ends, quantizer.bins)


def _present(values: NDArray[Any]) -> Iterator[Floats]:
    """Each dimension's values; a dimension that is always absent gives one zero."""
    for column in values.T:
        present = column[~np.isnan(column)].astype(np.float64, copy=False)
        yield present if len(present) else np.zeros(1)


def units_of(episodes: Episodes) -> Floats:
    """max((q99 - q01) / 2, (max - min) / 20) of each dimension, or 1 where it is constant."""
    # Halving first is exact, and keeps the widest range of floats finite.
    low, q01, q99, high = np.array([np.quantile(one / 2, [0, 0.01, 0.99, 1]) for one in _present(episodes.values)]).T
    unit = np.maximum(q99 - q01, (high - low) / 10)
    return np.where(unit > 0, unit, 1.0)


def _start_of(episodes: Episodes, uses_context: bool) -> Floats:
    """The usual starting pose; for a quantizer that looks at no context, the usual value."""
    values = episodes.values[starts_of(episodes.ends)] if uses_context else episodes.values
    return np.array([np.quantile(one, 0.5, method="lower") for one in _present(values)])


def _usual_levels(
    options: QuantizerOptions, transform: Transform[Any], layout: Layout, blocks: Blocks
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each column's lowest ordinary level and their number. Levels beyond are written as jumps."""
    if transform.code:
        return np.zeros(1, np.int64), np.array([transform.code.alphabet], np.int64)
    columns = layout.columns
    reserved = columns * (1 + JUMP_DIGITS) + options.trim_zeros
    budget = (options.max_atoms or max(768, 12 * columns)) - reserved
    if budget < 0:
        raise InputError(f"quantizer.max_atoms={options.max_atoms} is too few for this data. Use at least {reserved}.")
    reach = budget + 1
    counts = np.zeros((columns, 2 * reach + 1), np.int64)
    for chunks in blocks():
        levels = np.clip(layout.arrange(transform.levels(chunks)[0]), -reach, reach)
        places = levels + reach + np.arange(columns) * counts.shape[1]
        np.add.at(counts.reshape(-1), places.ravel(), 1)
    # [side, column, k]: how many levels lie more than k from zero. It falls with k, so the bins that the most levels
    # lie at or beyond form a range around zero.
    beyond = np.stack([counts[:, :reach], counts[:, :reach:-1]]).cumsum(axis=2)[:, :, ::-1]
    # A level beyond every range that the budget allows is a jump in any case.
    beyond = beyond - beyond[:, :, -1:]
    rare = options.rare_share * counts.sum() / columns
    threshold = max(rare, np.sort(beyond, axis=None)[-budget - 1])
    below, above = (beyond > threshold).sum(axis=2)
    return -below, below + above + 1
