"""The seeded choice of what is held out."""

import numpy as np
from numpy.typing import NDArray


def held_out(count: int, holdout: float, seed: int) -> NDArray[np.bool_]:
    """Which of `count` items are held out: the nearest whole share, at least one and never all."""
    mask = np.zeros(count, bool)
    if holdout > 0 and count > 1:
        # numpy keeps a bit generator's raw stream fixed between releases, but not its shuffles.
        order = np.argsort(np.random.PCG64(seed).random_raw(count), kind="stable")
        mask[order[: min(max(round(holdout * count), 1), count - 1)]] = True
    return mask
