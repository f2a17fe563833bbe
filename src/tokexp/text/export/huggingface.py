"""tokenizer.json, for Hugging Face tokenizers.

Special and reserved tokens stand in the vocabulary only. As added tokens, ordinary text would produce them.
"""

import json
from pathlib import Path
from typing import Any

from tokexp.errors import InputError
from tokexp.files import write_text
from tokexp.text.export.patterns import exported_pattern
from tokexp.text.families.byte import ByteTokenizer
from tokexp.text.families.subword import RESERVED, UNKNOWN, WORD_END
from tokexp.text.options import GPT2_PATTERN
from tokexp.text.tokenizer import TextTokenizer
from tokexp.tokenizer.byte_level import from_visible, to_visible

Json = dict[str, Any]

_END = RESERVED[WORD_END]
# str.split() takes these two for whitespace, so no word holds them.
_PARKED = "\x1f"
_TWIN_MARK = "\x1e"


def write_tokenizer_json(tokenizer: TextTokenizer, path: Path) -> None:
    steps = _byte_level(tokenizer) if isinstance(tokenizer, ByteTokenizer) else _character_level(tokenizer)
    file = {"version": "1.0", "truncation": None, "padding": None, "added_tokens": [], "post_processor": None, **steps}
    write_text(path, json.dumps(file, ensure_ascii=False) + "\n")


def _byte_level(tokenizer: ByteTokenizer) -> Json:
    if tokenizer.whole_words and tokenizer.special_tokens:
        raise InputError("With ignore_merges, tokenizers would make special tokens from text. Run without them.")
    keys = list(map(to_visible, tokenizer.token_bytes()))
    for text, token in tokenizer.special_tokens.items():
        if not from_visible(text):  # the decoder passes such a text through, so it can go by its own name
            keys[token] = text
    pattern = exported_pattern(tokenizer.pattern)
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": pattern == GPT2_PATTERN}
    split = {"type": "Sequence", "pretokenizers": [_split({"Regex": pattern}, "Isolated"), level]}
    return {
        "normalizer": None,
        "pre_tokenizer": level if pattern in (None, GPT2_PATTERN) else split,
        "decoder": level,
        "model": _model(tokenizer, keys) | {"ignore_merges": tokenizer.whole_words},
    }


def _character_level(tokenizer: TextTokenizer) -> Json:
    """In the file, "▁" ends a word and a space stands for a "▁" of the text."""
    swap = str.maketrans({" ": _END, _END: " "})
    keys = [token.decode().translate(swap) for token in tokenizer.token_bytes()]
    never_produced = [*range(WORD_END), *tokenizer.special_tokens.values()]
    taken = {key for token, key in enumerate(keys) if token not in never_produced}
    for token in never_produced:
        while keys[token] in taken:  # merges have spelled the same text
            keys[token] += _TWIN_MARK
        taken.add(keys[token])
    normalizers = [
        _replace(r"[\s\x1c-\x1f]+", _PARKED),
        _replace(rf"\A{_PARKED}", ""),
        _replace(_END, " "),
        _replace(rf"{_PARKED}|(?<=[^{_PARKED}])\z", _END),
    ]
    decoders = [
        {"type": "Fuse"},
        _replace(rf"{_TWIN_MARK}|{_END}\z", ""),
        _replace(" ", _PARKED),
        _replace(_END, " "),
        _replace(_PARKED, _END),
    ]
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": _split({"String": _END}, "MergedWithPrevious"),
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": _model(tokenizer, keys) | {"unk_token": keys[UNKNOWN], "fuse_unk": False},
    }


def _model(tokenizer: TextTokenizer, keys: list[str]) -> Json:
    vocabulary: dict[str, int] = {}
    for token, key in enumerate(keys):
        if key and vocabulary.setdefault(key, token) != token:
            raise InputError(
                f"The ids {vocabulary[key]} and {token} are both {key[:60]!r}, and tokenizer.json gives a text one id. "
                "If one is a special token, give it another name."
            )
    merges = [[keys[left], keys[right]] for left, right in tokenizer.merges.select("left", "right").iter_rows()]
    return {"type": "BPE", "vocab": vocabulary, "merges": merges}


def _split(pattern: Json, behavior: str) -> Json:
    return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": False}


def _replace(pattern: str, content: str) -> Json:
    return {"type": "Replace", "pattern": {"Regex": pattern}, "content": content}
