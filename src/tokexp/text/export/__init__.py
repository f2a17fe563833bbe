"""Text tokenizers in the formats of other libraries. What they would encode differently is refused."""

import os
from pathlib import Path

from tokexp.errors import InputError
from tokexp.merges import PHRASE_STAGE
from tokexp.text.export.huggingface import write_tokenizer_json
from tokexp.text.export.tiktoken import write_tiktoken
from tokexp.text.families.byte import ByteTokenizer
from tokexp.text.families.subword import CharacterTokenizer
from tokexp.text.pretrained import PretrainedTokenizer
from tokexp.tokenizer.base import Tokenizer

_WRITERS = {".json": write_tokenizer_json, ".tiktoken": write_tiktoken}


def export_tokenizer(tokenizer: Tokenizer, path: str | os.PathLike[str]) -> None:
    """Write Hugging Face's tokenizer.json if `path` ends in .json, or tiktoken's ranks if it ends in .tiktoken."""
    path = Path(path).expanduser()
    write = _WRITERS.get(path.suffix.lower())
    if write is None:
        raise InputError(f"{path} names no format. End it in .json for Hugging Face tokenizers, or in .tiktoken.")
    if not isinstance(tokenizer, ByteTokenizer | CharacterTokenizer):
        raise InputError(
            "Only tokenizers of text over bytes or characters can be exported, not those of words, cells or actions. "
            "Use this one through tokexp.load."
        )
    if PHRASE_STAGE in tokenizer.merges["stage"]:
        raise InputError(
            "Neither format can hold phrases, which merge across pre-tokens after the merges inside them. "
            "Train without tokenizer.phrase_from, or use this tokenizer through tokexp.load."
        )
    if isinstance(tokenizer, PretrainedTokenizer):
        _require_plain(tokenizer)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write(tokenizer, path)
    except OSError as error:
        raise InputError(f"Cannot write {path} ({error.strerror}). Choose another place.") from error


def _require_plain(tokenizer: PretrainedTokenizer) -> None:
    features = {
        "added tokens": tokenizer.reading.added,
        "add_prefix_space": tokenizer.reading.prefix_space,
        "several pre-tokenizers": tokenizer.reading.patterns[1:],
        "missing bytes": tokenizer.missing_bytes,
    }
    if names := [name for name, present in features.items() if present]:
        raise InputError(f"A pretrained tokenizer with {' and '.join(names)} cannot be exported. Use its own file.")
