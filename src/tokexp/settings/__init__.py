"""The typed schema of a run. Everything below `compose` takes these values, never a DictConfig."""

from tokexp.settings.run import Settings
from tokexp.settings.schema import parse_settings

__all__ = ["Settings", "parse_settings"]
