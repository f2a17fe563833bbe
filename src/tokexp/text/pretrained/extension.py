"""The stage that learns new merges on top of a pretrained file's, whose ids all stay."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tokexp.errors import InputError
from tokexp.merges import Merges, MergeTable
from tokexp.settings import Settings
from tokexp.stages.adjacent import WeightedSequences, train_adjacent
from tokexp.stages.base import Stage, StageInput, StageResult
from tokexp.stages.imported import ImportedRules
from tokexp.text.pretrained.spec import EXTENSION_STAGE
from tokexp.text.spelling import spell


@dataclass(frozen=True)
class ImportedText(ImportedRules):
    spellings: Sequence[bytes]  # by id
    encode_words: Callable[[Merges], WeightedSequences]  # the distinct words of the corpus, under the file's merges


def _run(given: StageInput[ImportedText]) -> StageResult:
    """A new merge may spell a token that the file has and never forms, as some of Llama 3's. It then takes that id,
    since no file could hold the text twice, and one more merge is learned in its place.
    """
    import polars as pl

    file, settings = given.atomized.material, given.settings
    words, known = file.encode_words(given.merges), {data: token for token, data in enumerate(file.spellings) if data}
    spare = 0
    while True:
        wider = settings.model_copy(update={"vocab_size": settings.size + spare})
        result = train_adjacent(replace(words, atoms=words.atoms.copy()), file.size, wider, EXTENSION_STAGE)
        table = MergeTable.of(result.merges)
        spelled = spell(file.spellings, table)[file.size : wider.cutoff]
        twins = {token: known[data] for token, data in enumerate(spelled, start=file.size) if data in known}
        if len(twins) == spare:
            break
        spare = len(twins)
    is_new = ~np.isin(table.token, list(twins))
    ids = dict(zip(table.token[is_new].tolist(), range(file.size, file.size + int(is_new.sum())), strict=True)) | twins
    return replace(result, merges=result.merges.with_columns(pl.col("token", "left", "right").replace(ids)))


def _check(settings: Settings) -> None:
    if settings.tokenizer.stages[0] == EXTENSION_STAGE:
        raise InputError(f"In tokenizer={settings.tokenizer.choice}, the stage extension must follow imported.")


EXTENSION = Stage(_run, check=_check, accepts=ImportedText, continues=True)
