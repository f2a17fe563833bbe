from typing import Literal

from pydantic import Field

from tokexp.settings.section import Section


class QuantizerSettings(Section):
    name: Literal["delta", "uniform", "dct"] = "delta"
    tolerance: float = Field(0.02, gt=0, description="largest error, in normalised units (delta, uniform)")
    order: int = Field(1, ge=1, le=2, description="order of the difference (delta)")
    scale: float = Field(10.0, gt=0, description="coefficients are multiplied by this, then rounded (dct)")

    @property
    def reads(self) -> tuple[str, ...]:
        """The keys that make a difference to this quantizer."""
        keys = {"delta": ("tolerance", "order"), "uniform": ("tolerance",), "dct": ("scale",)}[self.name]
        return tuple(f"quantizer.{key}" for key in keys)


class EncoderSettings(Section):
    name: Literal["merges", "search"] = "merges"
    token_cost: float | None = Field(None, ge=0, description="squared error that one token is worth (search on dct)")

    @property
    def shapes_training(self) -> bool:
        """Whether the merges depend on these settings, and so on the whole vocabulary's size."""
        return False
