"""The seeded split into training and held-out episodes."""

import logging
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokexp.actions.corpus import Cells, Episodes
from tokexp.corpus import Split, ends_of, lengths_of
from tokexp.errors import InputError
from tokexp.sources.splitting import held_out

logger = logging.getLogger(__name__)
Steps = TypeVar("Steps", bound=Episodes | Cells)


def split_episodes(corpus: Episodes | Cells, holdout: float, seed: int) -> Split:
    """Both sides keep the order of the corpus."""
    mask = held_out(len(corpus), holdout, seed)
    if mask.any():
        return Split(select(corpus, ~mask), select(corpus, mask))
    if holdout > 0:
        logger.warning(
            "The data is a single episode, so nothing is held out. "
            "Add episodes, or set data.episode_column or data.test_path."
        )
    return Split(corpus, None)


def split_after(both: Episodes | Cells, count: int, test_path: object) -> Split:
    """The first `count` episodes train. Read together, the held-out ones have the same dimensions and bins."""
    is_train = np.arange(len(both)) < count
    if (unseen := np.flatnonzero(both.active.any(axis=0) & ~both.active[is_train].any(axis=0))).size:
        raise InputError(
            f"data.test_path ({test_path}) has dimension {unseen[0]}, which no training episode has. "
            "Hold out data of the same robots."
        )
    return Split(select(both, is_train), select(both, ~is_train))


def select(corpus: Steps, keep: NDArray[np.bool_]) -> Steps:
    lengths = lengths_of(corpus.ends)
    rows = np.repeat(keep, lengths)
    arrays = {name: getattr(corpus, name, None) for name in ("values", "observation", "state")}
    kept: Any = {name: np.compress(rows, array, axis=0) for name, array in arrays.items() if array is not None}
    return replace(corpus, ends=ends_of(lengths[keep]), **kept)
