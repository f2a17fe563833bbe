"""The typed schema of a run. Everything below the command layer takes these values, never a DictConfig."""

from tokexp.settings.compose import make_settings, parse_settings
from tokexp.settings.run import Settings

__all__ = ["Settings", "make_settings", "parse_settings"]
