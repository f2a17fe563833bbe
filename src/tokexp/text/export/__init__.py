"""Text tokenizers in the formats of other libraries. What they would encode differently is refused."""

import os
from pathlib import Path

from tokexp.errors import InputError
from tokexp.merges import PHRASE_STAGE
from tokexp.text.export.folder import write_folder
from tokexp.text.export.huggingface import write_tokenizer_json
from tokexp.text.export.tiktoken import write_tiktoken
from tokexp.text.families.byte import ByteTokenizer
from tokexp.text.families.subword import CharacterTokenizer
from tokexp.text.pretrained.library import HuggingFaceTokenizer, SentencePieceTokenizer
from tokexp.tokenizer.base import Tokenizer

_WRITERS = {".json": write_tokenizer_json, ".tiktoken": write_tiktoken}


def export_tokenizer(tokenizer: Tokenizer, path: str | os.PathLike[str]) -> None:
    """Write a tokenizer.json if `path` ends in .json, ranks if it ends in .tiktoken, else a folder for transformers."""
    path = Path(path).expanduser()
    write = _WRITERS.get(path.suffix.lower(), write_folder)
    if write is write_folder and not path.is_dir() and (path.exists() or path.suffix[1:].isalpha()):
        raise InputError(
            f"{path} names no format. End it in .json for Hugging Face tokenizers or in .tiktoken, or name a folder "
            "for transformers. One with such an ending must exist."
        )
    if isinstance(tokenizer, SentencePieceTokenizer):
        raise InputError("No format here holds a SentencePiece model exactly. Use its own file.")
    if not isinstance(tokenizer, ByteTokenizer | CharacterTokenizer | HuggingFaceTokenizer):
        raise InputError(
            "Only tokenizers of text over bytes or characters can be exported, not those of words, cells or actions. "
            "Use this one through tokexp.load."
        )
    if PHRASE_STAGE in tokenizer.merge_table.stage:
        raise InputError(
            "No format can hold phrases, which merge across pre-tokens after the merges inside them. "
            "Train without tokenizer.phrase_from, or use this tokenizer through tokexp.load."
        )
    try:
        write(tokenizer, path)
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror}). Choose another place.") from error
