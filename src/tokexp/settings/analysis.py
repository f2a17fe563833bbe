from typing import Literal

from pydantic import Field

from tokexp.limits import MAX_VOCAB_SIZE
from tokexp.settings.section import Section


class BiasSettings(Section):
    scorer: Literal["ngram", "uniform", "probe"] | None = Field(
        None, description="ngram, uniform or probe: estimate the bias"
    )
    order: int = Field(3, ge=1, le=8, description="ids in an n-gram of the ngram scorer")
    min_occurrences: int = Field(5, ge=1, description="rules seen less often in held-out ids are left out")


class AnalysisSettings(Section):
    window: int | None = Field(
        256, ge=0, le=MAX_VOCAB_SIZE, description="merges extracted on each side of the cutoff; null keeps all"
    )
    min_count: int | None = Field(None, ge=0, description="extract only rules ranked by at least this")
    bias: BiasSettings = Field(default_factory=BiasSettings)
