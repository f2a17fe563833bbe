"""The keys of a pretrained FAST processor. Every command imports this, so it imports nothing heavy."""

from typing import Annotated, ClassVar

from pydantic import Field

from tokexp.actions.options import DctOptions, EncoderSettings
from tokexp.settings import Settings
from tokexp.settings.section import Options, Role

# Anything else would give levels that the vocabulary was not trained on.
_RECIPE = {"layout": "by_step", "trim_zeros": False, "learn_basis": False, "rotate": False, "max_error": None}


class ProcessorOptions(Options):
    group: ClassVar[str] = "tokenizer"
    brings: ClassVar[tuple[tuple[str, str], ...]] = (("quantizer", "fast"),)
    path: Annotated[str | None, Role.PATH, Role.NAME] = Field(
        None, description="tokenizer.json, .tiktoken, a folder or a Hub name; for actions FAST's folder (pretrained)"
    )

    def check(self, settings: Settings) -> None:
        family = f"On actions, tokenizer={settings.tokenizer.choice}"
        if settings.data.entry.domain != "actions":
            raise ValueError(f"tokenizer={settings.tokenizer.choice} cannot read cells. Use data=actions or data=text.")
        if not self.path:
            raise ValueError(f"{family} needs tokenizer.path: a FAST processor, such as physical-intelligence/fast.")
        if settings.quantizer.name != "fast":
            raise ValueError(f"{family} is FAST's vocabulary, which fits no other quantizer. Set quantizer=fast.")
        if changed := [key for key, usual in _RECIPE.items() if getattr(DctOptions.of(settings), key) != usual]:
            raise ValueError(f"{family} follows FAST's recipe. Leave out quantizer.{changed[0]}.")
        if EncoderSettings.of(settings).name != "merges":
            raise ValueError(f"{family} follows FAST's recipe. Set encoder=merges.")
