"""What this plug-in registers. Every tokexp command imports this module, so the code itself lies in the others."""

from typing import ClassVar

from pydantic import Field

from tokexp.actions.options import QuantizerOptions
from tokexp.registry import Entry, ReaderEntry
from tokexp.settings.section import Options


class MuLawOptions(QuantizerOptions):
    mu: float = Field(255.0, ge=1, le=1e6, description="how much finer the grid is near zero (mu_law)")
    levels: int = Field(24, ge=1, le=4096, description="levels from zero to one normalised unit (mu_law)")


class StillOptions(Options):
    group: ClassVar[str] = "still_share"
    threshold: float = Field(1e-3, ge=0, description="a step that moves less, in normalised units, is still")


ENTRIES = [
    ReaderEntry("reader", "json", "tokexp_example.reader:read", domains=("actions",), suffixes=(".episodes.json",)),
    Entry("quantizer", "mu_law", "tokexp_example.mu_law:MuLaw", (MuLawOptions,)),
    Entry("measure", "still_share", "tokexp_example.still_share:STILL_SHARE", (StillOptions,), domains=("actions",)),
]
