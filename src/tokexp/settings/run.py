from typing import Any, Self

from pydantic import ConfigDict, Field, model_validator

from tokexp import limits, registry
from tokexp.registry import Entry
from tokexp.settings.analysis import AnalysisSettings
from tokexp.settings.completion import complete
from tokexp.settings.data import DataSettings
from tokexp.settings.goal import Goal
from tokexp.settings.groups import EncoderChoice, Family, QuantizerChoice
from tokexp.settings.section import Options, Section
from tokexp.settings.tracking import WandbSettings


class Settings(Section):
    """The keys that every run has. Those of a component are read through its `Options.of(settings)`."""

    model_config = ConfigDict(extra="allow")  # each measure's keys lie under its name

    vocab_size: int | None = Field(
        4096,
        ge=1,
        le=limits.MAX_VOCAB_SIZE,
        description="the cutoff: atoms, reserved and merges; null is all of a pretrained file",
    )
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
    measures: list[str] = Field([], description="what runs on the finished tokenizer, such as [probe]")
    objective: str | list[str] | None = Field(
        None, description="what ranks settings, such as min:test/rmse, or a list of two; null is the probe or tokens"
    )
    constraints: list[str] = Field([], description="what a winner must keep, such as ['test/length_max<=40']")
    preset: str | None = None  # the experiment that was chosen. It names the job, and changes no result
    data: DataSettings = Field(default_factory=DataSettings)
    quantizer: QuantizerChoice = Field(default_factory=QuantizerChoice)
    tokenizer: Family = Field(default_factory=Family)
    encoder: EncoderChoice = Field(default_factory=EncoderChoice)
    analysis: AnalysisSettings = Field(default_factory=AnalysisSettings)
    wandb: WandbSettings = Field(default_factory=WandbSettings)

    @property
    def size(self) -> int:
        """vocab_size as a number. Null lies past every id, until `sized` says how many the file had."""
        return self.vocab_size or 4 * limits.MAX_VOCAB_SIZE

    def sized(self, reached: int) -> Self:
        return self if self.vocab_size else self.model_copy(update={"vocab_size": reached})

    @property
    def cutoff(self) -> int:
        """The first merge that is not in the vocabulary."""
        entry = registry.lookup("atomizer", self.atomizer)
        return self.size - max((kind.of(self).reserved_ids for kind in (entry.options if entry else ())), default=0)

    @property
    def goal(self) -> Goal:
        return Goal.parse(self.objective, self.constraints)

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
            families = " or ".join(self.data.entry.families)
            raise ValueError(
                f"tokenizer={self.tokenizer.choice} cannot read data={self.data.choice}. Use tokenizer={families}."
            )
        return name

    @property
    def measure_names(self) -> list[str]:
        """Naming a scorer asks for the bias estimate too, and the scorer `probe` is that measure."""
        scorer = self.analysis.bias.scorer
        return list(dict.fromkeys([*self.measures, *["probe"] * (scorer == "probe"), *["bias"] * (scorer is not None)]))

    @property
    def component_names(self) -> list[tuple[str, str]]:
        """The kind and name of each component that the run uses, but for readers, which its files choose."""
        names = [("data", self.data.name), ("atomizer", self.atomizer)]
        names += [("stage", name) for name in self.tokenizer.stages]
        names += [("measure", name) for name in self.measure_names]
        for kind, name in names:  # it grows by what each needs
            if entry := registry.lookup(kind, name, self.data.entry.domain):
                names += [need for one in entry.options for need in one.of(self).needs(self) if need not in names]
        return names

    @property
    def components(self) -> list[Entry]:
        """Those that are installed. A stored run can be read without its plug-ins, and not run."""
        found = (registry.lookup(kind, name, self.data.entry.domain) for kind, name in self.component_names)
        return list(filter(None, found))

    @property
    def options(self) -> list[Options]:
        return [kind.of(self) for entry in self.components for kind in entry.options]

    @model_validator(mode="before")
    @classmethod
    def _default_lookahead(cls, values: Any) -> Any:
        if isinstance(values, dict) and values.get("lookahead") is None and isinstance(values.get("tokenizer"), dict):
            return values | {"lookahead": values["tokenizer"].get("default_lookahead")}
        return values

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.data.is_generated and self.data.entry.has_demo and self.data.has_test_files:
            raise ValueError("There is test data, and none to train on. Set data.path too.")
        if self.data.is_generated and (self.data.path or self.data.has_test_files):
            raise ValueError(f"data={self.data.name} reads no files. Add data=actions, data=cells or data=text.")
        if "bias" in self.measures and self.analysis.bias.scorer is None:
            raise ValueError("The measure bias needs a scorer. Set analysis.bias.scorer=ngram.")
        _ = self.goal
        complete(self)
        for options in self.options:
            options.check(self)
        return self
