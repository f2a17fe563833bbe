"""The keys that every member of a group has. Members bring the others, as `Options`."""

from typing import Any, ClassVar

from pydantic import Field, model_validator

from tokexp.settings.section import Options

GROUPS = ("data", "quantizer", "tokenizer", "encoder")


class Choice(Options):
    name: str  # what runs
    choice: str = ""  # the name of the YAML file that was chosen; several files may share one `name`

    @model_validator(mode="before")
    @classmethod
    def _default_choice(cls, values: Any) -> Any:
        if isinstance(values, dict) and not values.get("choice"):
            return values | {"choice": values.get("name", cls.model_fields["name"].default)}
        return values


class QuantizerChoice(Choice):
    group: ClassVar[str] = "quantizer"
    name: str = "delta"


class EncoderChoice(Choice):
    group: ClassVar[str] = "encoder"
    name: str = "merges"


class Family(Choice):
    """Set by the family's file in conf/tokenizer."""

    group: ClassVar[str] = "tokenizer"
    name: str = "set_bpe"
    atomizers: dict[str, str] = Field(default_factory=dict)  # by what the data feeds them: cells or text
    stages: list[str] = Field(default_factory=list)
    default_lookahead: int | None = None
