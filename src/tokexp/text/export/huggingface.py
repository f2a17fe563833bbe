"""tokenizer.json, for Hugging Face tokenizers."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tokexp.errors import InputError
from tokexp.files import write_text
from tokexp.text.export.patterns import exported_pattern
from tokexp.text.families.byte import ByteTokenizer
from tokexp.text.families.subword import RESERVED, UNKNOWN, WORD_END
from tokexp.text.options import GPT2_PATTERN
from tokexp.text.pretrained.library import HuggingFaceTokenizer
from tokexp.text.pretrained.spec import AddedToken, Reading
from tokexp.text.pretrained.tokenizer import PretrainedTokenizer
from tokexp.text.tokenizer import TextTokenizer
from tokexp.tokenizer.byte_level import from_visible, to_visible

Json = dict[str, Any]

_END = RESERVED[WORD_END]
# str.split() takes these two for whitespace, so no word holds them.
_PARKED = "\x1f"
_TWIN_MARK = "\x1e"


def write_tokenizer_json(tokenizer: TextTokenizer, path: Path) -> None:
    file = as_json(tokenizer)
    path.parent.mkdir(parents=True, exist_ok=True)
    save_json(file, path)


def save_json(file: Json, path: Path) -> None:
    write_text(path, json.dumps(file, ensure_ascii=False) + "\n")


def as_json(tokenizer: TextTokenizer, added: Iterable[int] = ()) -> Json:
    """The tokens with the `added` ids are found in text, as those that a pretrained file added always are."""
    if isinstance(tokenizer, HuggingFaceTokenizer):
        file, keys = _of_library(tokenizer)
        added = [*added, *range(tokenizer.file_size, tokenizer.vocab_size)]  # the model has no place for them
    elif isinstance(tokenizer, ByteTokenizer):
        file, keys = _byte_level(tokenizer, set(added))
    else:
        file, keys = _character_level(tokenizer)
    own = {token["id"]: token for token in file.get("added_tokens", [])}
    new = {token: _added(AddedToken(id=token, content=keys[token])) for token in added if token not in own}
    if tokenizer.normalizer:
        first, rest = {"type": tokenizer.normalizer.upper()}, file.get("normalizer")
        file["normalizer"] = {"type": "Sequence", "normalizers": [first, rest]} if rest else first
    plain = {"version": "1.0", "truncation": None, "padding": None, "post_processor": None}
    return plain | file | plain | {"added_tokens": [token for _, token in sorted((own | new).items())]}


def _of_library(tokenizer: HuggingFaceTokenizer) -> tuple[Json, dict[int, str]]:
    file = json.loads(tokenizer.library.to_str())
    return file, {token: name for name, token in (tokenizer.library.get_vocab() | tokenizer.special_tokens).items()}


def _byte_level(tokenizer: ByteTokenizer, added: set[int]) -> tuple[Json, dict[int, str]]:
    reading = Reading(patterns=list(filter(None, [tokenizer.pattern])))
    if isinstance(tokenizer, PretrainedTokenizer):
        reading = tokenizer.reading
    added |= {token.id for token in reading.added}
    if tokenizer.whole_words and not added.issuperset(tokenizer.special_tokens.values()):
        raise InputError("With ignore_merges, tokenizers would make special tokens from text. Export to a folder.")
    keys = dict(enumerate(map(to_visible, tokenizer.token_bytes())))
    for text, token in tokenizer.special_tokens.items():
        if token in added or not from_visible(text):  # the decoder passes the latter through as they are
            keys[token] = text
    patterns = [exported_pattern(pattern) for pattern in reading.patterns]
    is_gpt2 = patterns[-1:] == [GPT2_PATTERN]
    level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": is_gpt2}
    steps = [_split({"Regex": pattern}, "Isolated") for pattern in patterns[: len(patterns) - is_gpt2]]
    steps.append(level | {"add_prefix_space": reading.prefix_space})
    # The decoder would take the letters of an added "<|français|>" for the names of bytes.
    misread = [it for it in tokenizer.appended_tokens if tokenizer.special_tokens[it] in added and _reads_as_other(it)]
    decoders = [_replace(rf"\A{re.escape(text)}\z", to_visible(text.encode())) for text in misread]
    file = {
        "added_tokens": list(map(_added, reading.added)),
        "normalizer": None,
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps} if steps[1:] else steps[0],
        "decoder": {"type": "Sequence", "decoders": [*decoders, level]} if decoders else level,
        "model": _model(tokenizer, list(keys.values())) | {"ignore_merges": tokenizer.whole_words},
    }
    return file, keys


def _reads_as_other(text: str) -> bool:
    return from_visible(text) not in (b"", text.encode())


def _added(token: AddedToken) -> Json:
    return token.model_dump() | {"single_word": False}


def _character_level(tokenizer: TextTokenizer) -> tuple[Json, dict[int, str]]:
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
    file = {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": _split({"String": _END}, "MergedWithPrevious"),
        "decoder": {"type": "Sequence", "decoders": decoders},
        "model": _model(tokenizer, keys) | {"unk_token": keys[UNKNOWN], "fuse_unk": False},
    }
    return file, dict(enumerate(keys))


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
