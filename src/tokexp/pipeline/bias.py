"""The bias estimate of a finished run, from a model's own scores."""

import logging

from tokexp.analysis.bias.estimate import estimate_from_scores
from tokexp.analysis.bias.places import place_ids
from tokexp.analysis.bias.result import Estimate
from tokexp.analysis.bias.scores import read_scores
from tokexp.errors import InputError
from tokexp.pipeline.data import open_split
from tokexp.store.run import Run

log = logging.getLogger(__name__)


def estimate_run(run: Run, scores_path: str, moved: dict[str, str]) -> Estimate:
    test = open_split(run, moved).test
    if test is None:
        raise InputError(f"{run.folder} held out no data. Run it again with data.holdout or data.test_path.")
    tokenizer = run.tokenizer()
    held_out = place_ids(tokenizer, test, run.settings.data)
    scores = read_scores(scores_path, held_out.sequences)
    if run.settings.atomizer == "pretrained":
        log.warning(
            "This run cuts a pretrained tokenizer. The estimate holds only for a model that was trained with the cut "
            "vocabulary, not for the model that the tokenizer came with."
        )
    return estimate_from_scores(tokenizer, run.merges, held_out, scores, run.settings)
