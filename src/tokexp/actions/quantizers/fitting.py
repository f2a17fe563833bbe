"""Fits a quantizer to training episodes. It sees the vocabulary's size and the family only through `derived`."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokexp._native.actions import JUMP_DIGITS
from tokexp.actions.corpus import Cells, Episodes
from tokexp.actions.options import ActionData, QuantizerOptions
from tokexp.actions.quantizers import survey
from tokexp.actions.quantizers.chunks import Chunks, Cuts, cut
from tokexp.actions.quantizers.dimensions import NO_CONTEXT, PAST_ACTIONS, Dimensions
from tokexp.actions.quantizers.quantizer import Layout, Quantizer, frame_of, inward, max_error_of, transform_class
from tokexp.actions.quantizers.suggestions import suggest_settings
from tokexp.actions.quantizers.transform import Blocks, Transform
from tokexp.bundle import Bundle
from tokexp.corpus import ends_of, lengths_of
from tokexp.errors import InputError
from tokexp.settings import Settings

log = logging.getLogger(__name__)


def fit(episodes: Episodes, settings: Settings) -> tuple[Bundle, Cells]:
    """The quantizer's state, and the cells of the training chunks."""
    options, data = QuantizerOptions.chosen(settings.quantizer), ActionData.of(settings)
    options = options.model_copy(update=options.derived(settings))
    kind, chunk, width = transform_class(options), data.chunk, episodes.values.shape[1]
    Cuts.of(episodes.ends, chunk, data.stride).require_memory(width * 8)
    described = survey.describe(episodes, data, options, max_error_of(options, width))
    is_absolute = np.isin(np.arange(width), described["absolute"])
    if kind.uses_context:
        start = survey.start_of(episodes, is_absolute, as_in_fast=options.name == "fast")
    else:
        start = survey.start_of(episodes, np.ones(width, bool), as_in_fast=False)
    unit, dimensions = survey.units_of(episodes), Dimensions(start, **described)
    suggest_settings(episodes, dimensions, unit)
    context = NO_CONTEXT if kind.uses_context and _lacks_past(episodes, data) else data.context

    def blocks(stride: int | None = data.stride) -> Iterator[Chunks]:
        return (inward(dimensions, one, kind.uses_context) for one in cut(episodes, start, chunk, stride, context))

    frame = frame_of(options, chunk, unit, dimensions)
    size = kind.sample_size(frame)
    fitted = kind.fit(options, frame, partial(blocks, max(len(episodes.values) // size, 1)) if size else blocks)
    transform = kind(options, frame, fitted)
    layout = Layout(options.layout, (chunk or 0) + transform.extra_rows, width)
    arrays: dict[str, NDArray[Any]] = {"unit": unit, "start": start, **fitted}
    arrays["low"], arrays["width"] = _usual_levels(options, transform, layout, blocks)
    stored = options.model_dump(include=set(type(options).model_fields))
    values = {"settings": stored, "chunk": chunk, "dimensions": described}
    quantizer = Quantizer(Bundle(values, arrays))
    parts = [quantizer.quantize(chunks) for chunks in cut(episodes, start, chunk, data.stride, context)]
    values["jump_rows"] = max(_longest_jump(quantizer, part) for part in parts)
    ends = ends_of(np.concatenate([lengths_of(part.ends) for part in parts]))
    return Bundle(values, arrays), Cells(np.concatenate([part.values for part in parts]), ends, quantizer.bins)


def _lacks_past(episodes: Episodes, data: ActionData) -> bool:
    """A caller's chunks have no actions before them. Fitting then uses what `encode` does without a context."""
    are_chunks = episodes.may_be_chunks and lengths_of(episodes.ends).max() <= (data.chunk or 0)
    if lacks := bool(are_chunks and data.context == PAST_ACTIONS):
        log.warning(
            "No array is longer than a chunk, so there are no past actions, and the tokenizer is fitted to chunks with "
            'no context. Say so with context="none". To code against past actions, train on whole episodes.'
        )
    return lacks


def _longest_jump(quantizer: Quantizer, cells: Cells) -> int:
    """In rows. Within a run of them, a row's index less its rank stays the same."""
    rows = np.unique(np.flatnonzero(quantizer.jump_digits(cells)) // len(cells.bins))
    return int(np.unique(rows - np.arange(len(rows)), return_counts=True)[1].max(initial=0))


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
