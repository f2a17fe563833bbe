"""The keys of the stages that robots and text share."""

from typing import ClassVar

from pydantic import Field

from tokexp.settings.section import Options


class MergeOptions(Options):
    group: ClassVar[str] = "tokenizer"
    min_count: int = Field(1, ge=1, description="stop before a rule that is ranked by less than this")


class RolloutOptions(MergeOptions):
    candidates: int = Field(10, ge=1, le=10_000, description="rules tried for each merge (rollout)")
