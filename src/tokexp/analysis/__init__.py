"""Metrics, extraction around the cutoff, and the bias estimate."""

from tokexp.analysis.extraction import extract, filter_parents, out_of_vocab, window

__all__ = ["extract", "filter_parents", "out_of_vocab", "window"]
