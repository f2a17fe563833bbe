"""The keys of `probe`. Every command imports this, so it imports nothing heavy."""

from typing import ClassVar

from pydantic import Field

from tokexp.settings import Settings
from tokexp.settings.section import Options

DEFAULT_SIZE = 64


class ProbeOptions(Options):
    group: ClassVar[str] = "probe"
    updates: int = Field(600, ge=1, le=10_000_000, description="optimiser steps of each of the probe's models")
    seeds: int = Field(3, ge=1, le=100, description="models that the probe trains, for a mean and its standard error")
    size: int = Field(DEFAULT_SIZE, ge=32, le=4096, multiple_of=32, description="the width of the probe's model")
    device: str = Field("cpu", description="where PyTorch trains the probe, such as cuda")

    def check(self, settings: Settings) -> None:
        if not (settings.data.holdout or settings.data.has_test_files):
            raise ValueError("The probe is judged on held-out data. Set data.holdout or data.test_path.")
