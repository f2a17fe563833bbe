from typing import Annotated, ClassVar, Self

from pydantic import Field, NonNegativeFloat, PrivateAttr, model_validator

from tokexp import registry
from tokexp.errors import InputError
from tokexp.settings.groups import Choice
from tokexp.settings.section import Role

Paths = Annotated[str | list[str] | None, Role.PATH]
NamedPaths = str | list[str] | dict[str, str | list[str]]
Keys = str | Annotated[list[str], Field(min_length=1)] | None


class DataSettings(Choice):
    group: ClassVar[str] = "data"
    name: str = "demo"
    path: Paths = Field(None, description="a file, folder, glob or hf://datasets/..., or a list")
    test_path: Annotated[Paths, Role.TESTING] = Field(
        None, description="held-out data of the same kind, in place of holdout"
    )
    test_sets: Annotated[NamedPaths | None, Role.PATH, Role.TESTING] = Field(
        None, description="named held-out sets, in place of holdout: a mapping, or a folder, glob or list of them"
    )
    parallel: Annotated[bool, Role.TESTING] = Field(False, description="the test sets say the same, line for line")
    weights: Annotated[list[NonNegativeFloat] | dict[str, NonNegativeFloat] | None, Role.SHAPING] = Field(
        None, description="how often each source in path counts: a list, or a mapping by name (text)"
    )
    temperature: Annotated[float | None, Role.SHAPING] = Field(
        None, ge=0.1, description="each source counts as its size to the power 1 / temperature (text)"
    )
    holdout: float = Field(0.1, ge=0, lt=1, description="share of episodes or documents held out")
    key: Keys = Field(None, description="the array or field to read; for actions, also a list of parts")
    _is_measured: bool = PrivateAttr(False)  # it follows from `measures`, and so is no key

    @property
    def is_measured(self) -> bool:
        """Whether the run has a measure, which may want more of the data than the tokenizer does."""
        return self._is_measured

    @property
    def has_test_files(self) -> bool:
        """Then nothing is held out of `path`."""
        return self.test_path is not None or self.test_sets is not None

    @property
    def is_weighted(self) -> bool:
        return self.weights is not None or self.temperature not in (None, 1)

    @property
    def one_key(self) -> str | None:
        if isinstance(self.key, list):
            raise InputError(f"data={self.name} reads one array or field, not the list {self.key}. Give data.key one.")
        return self.key

    @property
    def entry(self) -> registry.DataEntry:
        entry = registry.entry("data", self.name)
        assert isinstance(entry, registry.DataEntry)
        return entry

    @property
    def kind(self) -> str:
        """What the atomizer gets: cells or text."""
        return self.entry.feeds

    @property
    def is_generated(self) -> bool:
        return self.entry.is_generated or (self.entry.has_demo and self.path is None)

    @model_validator(mode="after")
    def _check_mixture(self) -> Self:
        if self.weights is not None and self.temperature not in (None, 1):
            raise ValueError("data.weights and data.temperature both say how much a source counts. Set one to null.")
        return self
