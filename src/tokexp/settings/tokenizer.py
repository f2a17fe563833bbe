from typing import Literal

from pydantic import Field, field_validator

from tokexp.settings.section import Section

GPT2_PATTERN = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"


class TokenizerSettings(Section):
    # What a family is: set by its file in conf/tokenizer.
    name: str = "set_bpe"
    atomizers: dict[Literal["cells", "text"], str] = {}  # noqa: RUF012
    stages: list[str] = []  # noqa: RUF012
    default_lookahead: int | None = None

    min_count: int = Field(1, ge=1, description="stop before a rule that is ranked by less than this")
    spatial_vocab_size: int | None = Field(
        None, ge=1, description="size after the spatial stage; null is halfway from the atoms (set_bpe)"
    )

    candidates: int = Field(10, ge=1, le=10_000, description="rules tried for each merge (rollout)")

    pattern: str | None = Field(
        GPT2_PATTERN, description="gpt2, cl100k, o200k, llama3, qwen or a regular expression; null does not split"
    )
    special_tokens: list[str] = Field([], description="these take the last ids of vocab_size (text)")
    phrase_from: int | None = Field(None, ge=0, description="merges from this token on may cross pre-tokens")
    coverage: float = Field(0.9995, gt=0, le=1, description="share of characters that the alphabet keeps")
    min_frequency: int = Field(20, ge=1, description="rarer characters or words become <unk>")
    path: str | None = Field(None, description="tokenizer.json, .tiktoken, a folder or a Hub name (pretrained)")

    @field_validator("special_tokens")
    @classmethod
    def _check_special_tokens(cls, tokens: list[str]) -> list[str]:
        if not all(tokens) or len(set(tokens)) < len(tokens):
            raise ValueError(f"tokenizer.special_tokens={tokens} has an empty or repeated entry. Name each token once.")
        return tokens
