from typing import Literal, Self

from pydantic import Field, model_validator

from tokexp.settings.section import Section


class DataSettings(Section):
    name: Literal["demo", "demo_text", "actions", "cells", "text"] = "demo"
    path: str | list[str] | None = Field(None, description="a file, folder, glob or hf://datasets/..., or a list")
    test_path: str | list[str] | None = Field(None, description="held-out data of the same kind, in place of holdout")
    holdout: float = Field(0.1, ge=0, lt=1, description="share of episodes or documents held out")
    key: str | None = Field(None, description="the array or field to read, where a file has several")
    columns: list[str] | None = Field(None, description="the columns of a table that hold the actions")
    episode_column: str | None = Field(None, description="the column of a table that tells episodes apart")
    chunk: int | None = Field(None, ge=1, le=100_000, description="cut episodes into chunks of this many steps")
    stride: int | None = Field(None, ge=1, description="steps between training chunks; null is data.chunk")
    unit: Literal["line", "file"] = Field("line", description="what a document of plain text is")

    @property
    def kind(self) -> Literal["cells", "text"]:
        """What the atomizer gets: actions reach it as cells."""
        return "text" if self.name in ("text", "demo_text") else "cells"

    @property
    def is_real_valued(self) -> bool:
        return self.name in ("demo", "actions")

    @property
    def is_generated(self) -> bool:
        return self.name in ("demo", "demo_text")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.is_generated and (self.path or self.test_path):
            raise ValueError(f"data={self.name} reads no files. Add data=actions, data=cells or data=text.")
        if self.stride is not None and self.chunk is None:
            raise ValueError("data.stride is the distance between chunks. Set data.chunk too.")
        return self
