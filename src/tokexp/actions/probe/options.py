"""The keys that only the probe of actions has. Every command imports this, so it imports nothing heavy."""

from collections.abc import Iterable

from pydantic import Field

from tokexp import registry
from tokexp.actions.options import StepData
from tokexp.probing.options import ProbeOptions
from tokexp.settings import Settings


class PolicyOptions(ProbeOptions):
    env: str | None = Field(None, description="a Gymnasium id for closed-loop runs, such as gym_pusht/PushT-v0")
    episodes: int = Field(50, ge=1, le=10_000, description="closed-loop episodes for each seed")

    def reads(self, settings: Settings) -> Iterable[str]:
        return [name for name in type(self).model_fields if self.env or name != "episodes"]

    def needs(self, settings: Settings) -> Iterable[tuple[str, str]]:
        return [("environment", self.env)] if self.env and registry.lookup("environment", self.env) else []

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if StepData.of(settings).chunk is None:
            raise ValueError("The probe emits chunks. Set data.chunk to the steps that your policy emits at once.")
        if settings.analysis.bias.scorer == "probe":
            raise ValueError("analysis.bias.scorer=probe is for text. For actions use ngram, or `tokexp bias`.")
