"""Tokenizers: an atomizer's alphabet and a table of merges, made ready to encode and decode."""
