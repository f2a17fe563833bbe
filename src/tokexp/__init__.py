"""Sweeps of exact, native tokenizers for text and robot actions."""

from tokexp.errors import InputError

__all__ = ["InputError"]
