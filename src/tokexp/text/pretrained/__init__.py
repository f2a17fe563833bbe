"""A byte-level BPE tokenizer from someone else's file, with the file's own ids."""

from tokexp.text.pretrained.atomizer import ATOMIZER
from tokexp.text.pretrained.tokenizer import PretrainedTokenizer

__all__ = ["ATOMIZER", "PretrainedTokenizer"]
