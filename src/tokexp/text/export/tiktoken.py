"""tiktoken's file of ranks, and beside it the two arguments that the file has no room for."""

import base64
import logging
from pathlib import Path

import numpy as np

from tokexp.corpus import lengths_of, starts_of
from tokexp.errors import InputError
from tokexp.files import atomic_file, write_json
from tokexp.text.corpus import TextBlock
from tokexp.text.export.patterns import exported_pattern
from tokexp.text.families.byte import ByteTokenizer
from tokexp.text.options import GPT2_PATTERN
from tokexp.text.patterns.names import NAMED_PATTERNS
from tokexp.text.pretrained import PretrainedTokenizer
from tokexp.text.tokenizer import TextTokenizer

logger = logging.getLogger(__name__)

_ANYTHING = r"[\s\S]"


def write_tiktoken(tokenizer: TextTokenizer, path: Path) -> None:
    if not isinstance(tokenizer, ByteTokenizer):
        raise InputError("tiktoken holds byte tokenizers only. Export this one to a file that ends in .json.")
    _require_plain(tokenizer)
    special = set(tokenizer.special_tokens.values())
    tokens = {token: data for token, data in enumerate(tokenizer.token_bytes()) if data and token not in special}
    # The named patterns skip no text, and tiktoken reads them as they are.
    is_named = tokenizer.pattern in NAMED_PATTERNS.values()
    pattern = tokenizer.pattern if is_named else _covering(exported_pattern(tokenizer.pattern))
    _require_same_ids(tokenizer, tokens)
    arguments = path.with_name(f"{path.name}.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_file(path) as file:
        file.writelines(b"%s %d\n" % (base64.b64encode(data), token) for token, data in tokens.items())
    write_json(arguments, {"pat_str": pattern, "special_tokens": tokenizer.special_tokens})
    if pattern not in NAMED_PATTERNS.values():
        logger.warning("Give tiktoken the pat_str of %s. With tokenizer.pattern itself it may drop text.", arguments)


def _require_plain(tokenizer: ByteTokenizer) -> None:
    features: dict[str, object] = {"a normalizer": tokenizer.normalizer}
    if isinstance(tokenizer, PretrainedTokenizer):
        features |= {
            "added tokens": tokenizer.reading.added,
            "add_prefix_space": tokenizer.reading.prefix_space,
            "several pre-tokenizers": tokenizer.reading.patterns[1:],
            "missing bytes": tokenizer.missing_bytes,
        }
    if names := [name for name, present in features.items() if present]:
        raise InputError(f"tiktoken has no place for {' or '.join(names)}. Export to a file that ends in .json.")


def _covering(pattern: str | None) -> str:
    """tiktoken drops the text that a pattern skips, so this one also matches each such stretch."""
    if pattern is None:
        return f"{_ANYTHING}+"
    return pattern if pattern == GPT2_PATTERN else f"{pattern}|(?:(?!{pattern}){_ANYTHING})+"


def _require_same_ids(tokenizer: ByteTokenizer, tokens: dict[int, bytes]) -> None:
    """tiktoken joins any two neighbours that spell a token, lowest id first, and looks whole words up.

    A token can arise in a text only as it arises from its own bytes alone. So by induction on length, the two encoders
    agree on every text if the ids rise with the rank and each token's bytes merge into that token.
    """
    advice = "so tiktoken would give other ids. Export to a file that ends in .json."
    if not tokenizer.merges["token"].is_sorted():
        raise InputError(f"The ids are not in the order of the merges, {advice}")
    unsplit = ByteTokenizer(
        tokenizer.merges, pattern=None, special_tokens={}, byte_ids=tokenizer.byte_ids, spellings=tokens
    )
    ids = np.array([token for token, data in tokens.items() if len(data) > 1], np.int64)
    encoded = unsplit.encode_block(TextBlock.of([tokens[token] for token in ids.tolist()]))
    lengths = lengths_of(encoded.ends)
    is_itself = (lengths == 1) & (encoded.ids[starts_of(encoded.ends)] == ids)
    is_only_looked_up = (lengths > 2) & tokenizer.whole_words
    if (wrong := ids[~(is_itself | is_only_looked_up)]).size:
        raise InputError(f"The bytes of token {wrong[0]}, {tokens[wrong[0]][:60]!r}, do not merge into it, {advice}")
