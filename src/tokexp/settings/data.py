from typing import Annotated, ClassVar

from pydantic import Field

from tokexp import registry
from tokexp.settings.groups import Choice
from tokexp.settings.section import Role

Paths = Annotated[str | list[str] | None, Role.PATH]


class DataSettings(Choice):
    group: ClassVar[str] = "data"
    name: str = "demo"
    path: Paths = Field(None, description="a file, folder, glob or hf://datasets/..., or a list")
    test_path: Paths = Field(None, description="held-out data of the same kind, in place of holdout")
    holdout: float = Field(0.1, ge=0, lt=1, description="share of episodes or documents held out")
    key: str | None = Field(None, description="the array or field to read, where a file has several")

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
