"""The stage that takes its merges from a pretrained tokenizer's file."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tokexp.merges import NULL, MergeTable
from tokexp.stages.base import NO_RULE_LEFT, REACHED, Stage, StageInput, StageResult


@dataclass(frozen=True)
class ImportedRules:
    rows: NDArray[np.int64]  # (left, right, token) by rank
    size: int  # one more than the file's highest id


def _run(given: StageInput[ImportedRules]) -> StageResult:
    rules, settings = given.atomized.material, given.settings
    left, right, token = rules.rows.T
    null = np.full(len(token), NULL)
    table = MergeTable(token, left, right, null, null, null, np.full(len(token), "imported", object))
    if settings.analysis.window is not None:
        table = table.filter(token < settings.training_limit)
    return StageResult(table.frame, REACHED if rules.size >= settings.training_limit else NO_RULE_LEFT, threads=1)


# The alphabet records the cutoff, so one size's result serves no other.
IMPORTED = Stage(_run, accepts=ImportedRules, learns=False)
