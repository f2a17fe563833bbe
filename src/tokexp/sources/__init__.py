"""Corpora from files, from memory or from a generator."""
