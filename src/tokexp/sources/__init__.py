"""Corpora from files, from memory or from a generator."""

from tokexp.actions.readers.arrays import batch_from, cells_from, episodes_from
from tokexp.sources.loading import fingerprint, load_split, read_corpus

__all__ = ["batch_from", "cells_from", "episodes_from", "fingerprint", "load_split", "read_corpus"]
