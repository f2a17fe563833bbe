"""Reads tokenizer.json, and vocab.json with merges.txt."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from pydantic import BaseModel, TypeAdapter

from tokexp.errors import InputError
from tokexp.text.options import GPT2_PATTERN
from tokexp.text.patterns.names import GPT2_PATTERNS
from tokexp.text.patterns.portable import portable
from tokexp.text.pretrained.spec import AddedToken, PretrainedFile, Reading, check_ids
from tokexp.tokenizer.byte_level import from_visible


class _Step(BaseModel):
    """A normalizer, pre-tokenizer or post-processor."""

    type: str
    normalizers: list["_Step"] = []
    pretokenizers: list["_Step"] = []
    processors: list["_Step"] = []
    add_prefix_space: bool = True
    use_regex: bool = True
    individual_digits: bool = False
    pattern: dict[str, str] = {}
    behavior: str = ""
    invert: bool = False


class _AddedToken(AddedToken):
    single_word: bool = False


class _Model(BaseModel):
    type: str | None = None
    vocab: Any
    merges: list[str | tuple[str, str]] | None = None
    dropout: float | None = None
    continuing_subword_prefix: str | None = None
    end_of_word_suffix: str | None = None
    ignore_merges: bool = False


class _TokenizerJson(BaseModel):
    model: _Model
    added_tokens: list[_AddedToken] = []
    normalizer: _Step | None = None
    pre_tokenizer: _Step | None = None
    post_processor: _Step | None = None
    truncation: Any = None
    padding: Any = None


_VOCABULARY = TypeAdapter(dict[str, int])


def read_tokenizer_json(text: str) -> PretrainedFile:
    file = _TokenizerJson.model_validate_json(text)
    model, splitters = file.model, _steps(file.pre_tokenizer)
    if model.type not in (None, "BPE") or model.merges is None:
        raise InputError(f"Its model is {model.type or 'one without merges'}, not BPE. Use a byte-level BPE tokenizer.")
    if features := _unsupported(file, splitters):
        raise InputError(f"tokexp cannot reproduce these exactly: {'; '.join(features)}. Use a file without them.")
    vocabulary = _VOCABULARY.validate_python(model.vocab)
    reading = Reading(
        patterns=[pattern for step in splitters if (pattern := _pattern_of(step))],
        prefix_space=splitters[-1].add_prefix_space,
        whole_words=model.ignore_merges,
        added=[AddedToken.model_validate(token.model_dump()) for token in file.added_tokens],
    )
    left_out = [step.type for step in _steps(file.post_processor) if step.type != "ByteLevel"]
    read = _resolve(vocabulary, model.merges, reading, left_out)
    _check_added(reading.added, vocabulary, read)
    return read


def read_vocab_and_merges(vocab_json: str, merges_txt: str, patterns: list[str]) -> PretrainedFile:
    vocabulary = _VOCABULARY.validate_json(vocab_json)
    if "Ġ" not in vocabulary:
        raise InputError("vocab.json has no Ġ, so it is not byte-level. Use a byte-level BPE tokenizer.")
    if "e</w>" in vocabulary:
        raise InputError("tokexp cannot reproduce the end_of_word_suffix </w>. Use a file without it.")
    merges = [line for line in merges_txt.split("\n") if line.strip() and not line.startswith("#version")]
    return _resolve(vocabulary, merges, Reading(patterns=patterns), [])


def _steps(step: _Step | None) -> list[_Step]:
    if step is None or step.type != "Sequence":
        return [step] if step else []
    return [inner for part in (*step.normalizers, *step.pretokenizers, *step.processors) for inner in _steps(part)]


def _unsupported(file: _TokenizerJson, splitters: list[_Step]) -> list[str]:
    model, added = file.model, file.added_tokens
    features = [name for name in ("truncation", "padding") if getattr(file, name)]
    features += [
        f"{name}={value}"
        for name in ("dropout", "continuing_subword_prefix", "end_of_word_suffix")
        if (value := getattr(model, name))
    ]
    features += [f"the normalizer {step.type}" for step in _steps(file.normalizer)]
    before = splitters
    if splitters and splitters[-1].type == "ByteLevel":
        before = splitters[:-1]
        if before and splitters[-1].add_prefix_space:
            features.append("add_prefix_space after another pre_tokenizer")
    else:
        features.append("a pre_tokenizer that does not end in ByteLevel")
    for step in before:
        if step.type not in ("Split", "Digits"):
            features.append(f"the pre_tokenizer {step.type}")
        elif step.type == "Split" and step.behavior != "Isolated":
            features.append(f"Split with the behavior {step.behavior}")
    features += [f"single_word on the added token {token.content!r}" for token in added if token.single_word]
    if any(token.lstrip or token.rstrip for token in added) and any(token.has_outer_whitespace for token in added):
        features.append("lstrip or rstrip beside added tokens that begin or end with whitespace")
    return features


def _pattern_of(step: _Step) -> str | None:
    if step.type == "ByteLevel":
        return GPT2_PATTERN if step.use_regex else None
    if step.type == "Digits":
        return r"\p{N}" if step.individual_digits else r"\p{N}+"
    if "Regex" not in step.pattern:
        return re.escape(step.pattern.get("String", ""))
    pattern = step.pattern["Regex"]
    return pattern if pattern in GPT2_PATTERNS else portable(pattern, rewrite=False)


def _resolve(
    vocabulary: dict[str, int], merges: Sequence[str | tuple[str, str]], reading: Reading, left_out: list[str]
) -> PretrainedFile:
    check_ids(vocabulary)
    tokens = {token: data for text, token in vocabulary.items() if (data := from_visible(text))}
    rules: dict[tuple[int, int], int] = {}
    for number, merge in enumerate(merges, start=1):
        parts = merge.split(" ") if isinstance(merge, str) else merge
        if len(parts) != 2:
            raise InputError(f"Merge {number}, {merge!r}, is not two tokens with one space between. Mend the file.")
        left, right, token = (vocabulary.get(text, -1) for text in (*parts, "".join(parts)))
        if not (left in tokens and right in tokens and token in tokens):
            raise InputError(
                f"Merge {number}, {merge!r}, needs a byte-level token that the vocabulary lacks. "
                "Use the vocabulary that belongs to these merges."
            )
        rules.pop((left, right), None)  # a pair that is listed twice has its later rank in tokenizers
        rules[left, right] = token
    rows = np.array([(*pair, token) for pair, token in rules.items()], np.int64).reshape(-1, 3)
    return PretrainedFile(tokens, rows, reading, left_out)


def _check_added(added: list[AddedToken], vocabulary: dict[str, int], file: PretrainedFile) -> None:
    """tokenizers ignores the stated ids of added tokens, and numbers those that the vocabulary lacks in turn."""
    ids, next_id = dict(vocabulary), len(vocabulary)
    merged = set(file.rules[:, 2].tolist())
    for token in added:
        if ids.setdefault(token.content, next_id) != token.id:
            raise InputError(
                f"The added token {token.content!r} has the id {token.id}, but tokenizers gives it "
                f"{ids[token.content]}. Load and save the file with tokenizers."
            )
        next_id = max(next_id, token.id + 1)
        data = file.tokens.get(token.id, b"")
        if (len(data) == 1 or token.id in merged) and data != token.content.encode():
            raise InputError(f"The added token {token.content!r} shares its id with the bytes {data!r}. Remove it.")
    check_ids(ids)
