from typing import Literal, Self

from pydantic import Field, model_validator

from tokexp.settings.section import Section


class WandbSettings(Section):
    mode: Literal["online", "offline", "disabled"] = Field("offline", description="online, offline or disabled")
    project: str = Field("tokexp", min_length=1, max_length=128, description="the wandb project")
    entity: str | None = Field(None, min_length=1, description="the wandb team or user")
    tags: list[str] = Field([], description="tags of each wandb run")
    timeout: int = Field(60, ge=1, description="seconds to wait for each step of an upload")

    @model_validator(mode="after")
    def _check(self) -> Self:
        """wandb's own rules, which it would apply only after the job's work."""
        if set(self.project) & set("/\\#?%:"):
            raise ValueError(
                f"wandb.project={self.project} may hold none of / \\ # ? % : and a team goes in wandb.entity."
            )
        for tag in self.tags:
            if not 1 <= len(tag) <= 64:
                raise ValueError(f"wandb.tags holds {tag!r}. A tag has 1 to 64 characters.")
        return self
