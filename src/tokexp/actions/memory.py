"""Roughly the memory of a whole job on actions or cells, before any of it is done."""

from tokexp.actions.corpus import Cells, Episodes
from tokexp.settings import Settings
from tokexp.stages.memory import training_bytes

_COPIES = 2  # of the data: as read, and as split
_CELL_BYTES = 4  # a training cell, in its block and in the whole


def training_need(cells: int, settings: Settings) -> int:
    """Beside the data."""
    return _CELL_BYTES * cells + training_bytes(cells, settings)


def job_bytes(corpus: Episodes | Cells, steps: int, settings: Settings) -> int:
    """`steps` are those of the training chunks."""
    held = sum(getattr(array, "nbytes", 0) for array in vars(corpus).values())
    return max(_COPIES * held, held + training_need(steps * corpus.values.shape[1], settings))
