from typing import Literal

from pydantic import Field

from tokexp.settings.section import Section


class WandbSettings(Section):
    mode: Literal["online", "offline", "disabled"] = Field("offline", description="online, offline or disabled")
    project: str = Field("tokexp", min_length=1, description="the wandb project")
    entity: str | None = Field(None, description="the wandb team or user")
    tags: list[str] = Field([], description="tags of each wandb run")
