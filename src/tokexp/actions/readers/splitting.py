"""The seeded split into training and held-out episodes."""

import logging
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from tokexp.actions.corpus import Cells, Episodes
from tokexp.corpus import Split, ends_of, lengths_of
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


def select(corpus: Steps, keep: NDArray[np.bool_]) -> Steps:
    lengths = lengths_of(corpus.ends)
    values: Any = np.compress(np.repeat(keep, lengths), corpus.values, axis=0)
    return replace(corpus, values=values, ends=ends_of(lengths[keep]))
