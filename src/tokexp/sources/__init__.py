"""From the data settings to files, a corpus, its split and its fingerprint. A domain does the reading."""

from tokexp.sources.loading import fingerprint, load_split, named_inputs, read_corpus

__all__ = ["fingerprint", "load_split", "named_inputs", "read_corpus"]
