"""A byte-level BPE tokenizer from someone else's file, with the file's own ids."""

from tokexp.tokenizer.pretrained.atomizer import ATOMIZER
from tokexp.tokenizer.pretrained.source import source_digest
from tokexp.tokenizer.pretrained.tokenizer import PretrainedTokenizer

__all__ = ["ATOMIZER", "PretrainedTokenizer", "source_digest"]
