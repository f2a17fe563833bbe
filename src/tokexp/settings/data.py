from typing import Annotated, ClassVar

from pydantic import Field, PrivateAttr

from tokexp import registry
from tokexp.errors import InputError
from tokexp.settings.groups import Choice
from tokexp.settings.section import Role

Paths = Annotated[str | list[str] | None, Role.PATH]
Keys = str | Annotated[list[str], Field(min_length=1)] | None


class DataSettings(Choice):
    group: ClassVar[str] = "data"
    name: str = "demo"
    path: Paths = Field(None, description="a file, folder, glob or hf://datasets/..., or a list")
    test_path: Paths = Field(None, description="held-out data of the same kind, in place of holdout")
    holdout: float = Field(0.1, ge=0, lt=1, description="share of episodes or documents held out")
    key: Keys = Field(None, description="the array or field to read; for actions, also a list of parts")
    _is_measured: bool = PrivateAttr(False)  # it follows from `measures`, and so is no key

    @property
    def is_measured(self) -> bool:
        """Whether the run has a measure, which may want more of the data than the tokenizer does."""
        return self._is_measured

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
        return self.entry.is_generated
