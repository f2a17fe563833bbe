from typing import Any, Self

from pydantic import Field, model_validator

from tokexp import limits
from tokexp.settings.analysis import AnalysisSettings
from tokexp.settings.data import DataSettings
from tokexp.settings.quantizer import EncoderSettings, QuantizerSettings
from tokexp.settings.section import Section
from tokexp.settings.tokenizer import TokenizerSettings
from tokexp.settings.tracking import WandbSettings


class Settings(Section):
    vocab_size: int = Field(4096, ge=1, le=limits.MAX_VOCAB_SIZE, description="the cutoff: atoms, reserved and merges")
    lookahead: int | None = Field(
        None,
        ge=1,
        le=limits.MAX_LOOKAHEAD,
        description="steps in a token (set_bpe: 8, flat_bpe: no cap), or merges in a trial (rollout: 100)",
    )
    threads: int | None = Field(None, ge=1, le=limits.MAX_THREADS, description="OpenMP threads; null is all cores")
    seed: int = Field(0, ge=0, lt=2**63, description="fixes the split and every other random choice")
    cache: bool = Field(True, description="reuse earlier loading, quantizing and training")
    repeats: int = Field(1, ge=1, le=1000, description="train this often; report the median time and its spread")
    data: DataSettings = Field(default_factory=DataSettings)
    quantizer: QuantizerSettings = Field(default_factory=QuantizerSettings)
    tokenizer: TokenizerSettings = Field(default_factory=TokenizerSettings)
    encoder: EncoderSettings = Field(default_factory=EncoderSettings)
    analysis: AnalysisSettings = Field(default_factory=AnalysisSettings)
    wandb: WandbSettings = Field(default_factory=WandbSettings)

    @property
    def cutoff(self) -> int:
        """The first merge that is not in the vocabulary. Special tokens exist for text only."""
        return self.vocab_size - (len(self.tokenizer.special_tokens) if self.data.kind == "text" else 0)

    @property
    def training_limit(self) -> int:
        """Training goes on past the cutoff to the end of the analysis window."""
        return self.cutoff + (self.analysis.window or 0)

    @property
    def thread_count(self) -> int:
        return limits.thread_count(self.threads)

    @property
    def atomizer(self) -> str:
        name = self.tokenizer.atomizers.get(self.data.kind)
        if name is None:
            fix = "tokenizer=byte or subword" if self.data.kind == "text" else "tokenizer=set_bpe or flat_bpe"
            raise ValueError(f"tokenizer={self.tokenizer.name} cannot read data={self.data.name}. Use {fix}.")
        return name

    @model_validator(mode="before")
    @classmethod
    def _default_lookahead(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("lookahead") is None and isinstance(values.get("tokenizer"), dict):
            return values | {"lookahead": values["tokenizer"].get("default_lookahead")}
        return values

    @model_validator(mode="after")
    def _check(self) -> Self:
        _ = self.atomizer
        if self.data.is_real_valued:
            self.quantizer.check(self.data.chunk)
        return self
