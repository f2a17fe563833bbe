"""Roughly the memory of a whole job on actions or cells, before any of it is done."""

from tokexp.actions.corpus import Cells, Episodes
from tokexp.actions.options import StepData
from tokexp.actions.quantizers.chunks import Cuts
from tokexp.settings import Settings
from tokexp.stages.memory import training_bytes

_COPIES = 3  # of the data: as read, as split, and on its way to the cache
_CELL_BYTES = 8  # a training cell, in its block and in the whole


def job_bytes(corpus: Episodes | Cells, settings: Settings) -> int:
    data = StepData.of(settings)
    cells = int(Cuts.of(corpus.ends, data.chunk, data.stride).length.sum()) * corpus.values.shape[1]
    held = sum(getattr(array, "nbytes", 0) for array in vars(corpus).values())
    return int(_COPIES * held + _CELL_BYTES * cells + training_bytes(cells, settings))
