from typing import Literal

from pydantic import Field

from tokexp import limits
from tokexp.settings.section import Section


class QuantizerSettings(Section):
    name: Literal["delta", "uniform", "dct", "fast"] = "delta"
    tolerance: float = Field(0.02, gt=0, description="largest error, in normalised units (delta, uniform)")
    order: int = Field(1, ge=1, le=2, description="order of the difference (delta)")
    grid: float = Field(
        2.0, ge=0.25, le=2, description="spacing in tolerances; below 2, encoder=search has a choice (delta, uniform)"
    )
    scale: float | None = Field(
        10.0, gt=0, description="coefficients are multiplied by this, then rounded; null is 1 / (2 × tolerance) (dct)"
    )
    learn_basis: bool = Field(False, description="use the data's principal components in place of cosines (dct)")
    rotate: bool = Field(False, description="turn dimensions that move together onto shared axes first (dct)")
    layout: Literal["grid", "by_step", "by_dimension"] = Field(
        "grid", description="grid: an alphabet for each dimension; by_step, by_dimension: one shared stream"
    )
    trim_zeros: bool = Field(False, description="write the zeros that end a stream or dimension as one cell")
    rare_share: float = Field(
        0.0005, ge=0, lt=0.5, description="share of levels at each end that get no atom and are written as jumps"
    )
    max_atoms: int | None = Field(
        None, ge=1, le=16_384, description="most atoms in the alphabet; null is 768, or 12 a dimension if that is more"
    )

    @property
    def is_dct(self) -> bool:
        return self.name in ("dct", "fast")

    @property
    def needs_chunks(self) -> bool:
        return self.is_dct or self.layout != "grid"

    @property
    def spacing(self) -> float:
        """Between neighbouring levels, in normalised units."""
        if self.is_dct:
            return 2 * self.tolerance if self.scale is None else 1 / self.scale
        return self.grid * self.tolerance

    @property
    def reads(self) -> tuple[str, ...]:
        """The keys that make a difference to this quantizer."""
        keys = ["layout", "trim_zeros", "rare_share", "max_atoms"]
        if self.is_dct:
            keys += ["scale", "learn_basis", "rotate", *(["tolerance"] if self.scale is None else [])]
        else:
            keys += ["tolerance", "grid", *(["order"] if self.name == "delta" else [])]
        return tuple(f"quantizer.{key}" for key in keys)

    def check(self, chunk: int | None) -> None:
        """Raises ValueError for settings that no data could satisfy."""
        if self.needs_chunks and chunk is None:
            key = f"quantizer={self.name}" if self.is_dct else f"quantizer.layout={self.layout}"
            raise ValueError(f"{key} transforms chunks. Set data.chunk, such as the steps in one second.")
        if self.is_dct and chunk and chunk > limits.MAX_DCT_CHUNK:
            raise ValueError(f"quantizer={self.name} takes at most {limits.MAX_DCT_CHUNK} steps. Lower data.chunk.")
        if self.layout == "grid" and self.trim_zeros:
            raise ValueError("quantizer.trim_zeros needs one stream. Set quantizer.layout=by_step or by_dimension.")
        if self.layout == "grid" and self.is_dct and self.rotate:  # it would move values into absent dimensions
            raise ValueError("quantizer.rotate needs one stream. Set quantizer.layout=by_step or by_dimension.")


class EncoderSettings(Section):
    name: Literal["merges", "search"] = "merges"
    token_cost: float | None = Field(
        None, ge=0, description="squared error that one token is worth; null is 1 / scale² (search on dct)"
    )
    beam: int = Field(4, ge=1, le=1024, description="partial sequences kept side by side (search)")

    def cost_of_token(self, quantizer: QuantizerSettings) -> float:
        return quantizer.spacing**2 if self.token_cost is None else self.token_cost
