"""The patterns that tokenizer.pattern can name. A tokenizer stores the pattern itself, never its name."""

import difflib
import re

from tokexp.errors import InputError
from tokexp.text.options import GPT2_PATTERN

_CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
_LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_SIGNS = r" ?[^\s\p{L}\p{N}]+"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"

NAMED_PATTERNS = {
    "gpt2": GPT2_PATTERN,
    "cl100k": r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+| ?[^\s\p{L}\p{N}]++[\r\n]*+"
    r"|\s++$|\s*[\r\n]|\s+(?!\S)|\s",
    "o200k": rf"{_LEAD}{_UPPER}*{_LOWER}+{_CONTRACTION}?|{_LEAD}{_UPPER}+{_LOWER}*{_CONTRACTION}?"
    rf"|\p{{N}}{{1,3}}|{_SIGNS}[\r\n/]*|{_SPACES}",
    "llama3": rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{_SIGNS}[\r\n]*|{_SPACES}",
    "qwen": rf"{_CONTRACTION}|{_LEAD}\p{{L}}+|\p{{N}}|{_SIGNS}[\r\n]*|{_SPACES}",
}
NAMES = ", ".join(NAMED_PATTERNS)

# Other spellings of the same splits: GPT-2's own, and tiktoken's.
GPT2_PATTERNS = (
    GPT2_PATTERN,
    r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    r"'(?:[sdmt]|ll|ve|re)| ?\p{L}++| ?\p{N}++| ?[^\s\p{L}\p{N}]++|\s++$|\s+(?!\S)|\s",
)

_NAME = re.compile(r"[a-z0-9]{3}[\w./ -]*", re.ASCII | re.IGNORECASE)
# Spelling alone would suggest gpt2 for the later models, and nothing for the rest.
_MEANT = {"gpt4": "cl100k", "gpt35": "cl100k", "gpt4o": "o200k", "gpt5": "o200k", "r50k": "gpt2", "p50k": "gpt2"}
_MEANT |= {"none": "null", "null": "null"} | {name: name for name in NAMED_PATTERNS}


def resolve_pattern(setting: str | None) -> str | None:
    """The regular expression that a value of tokenizer.pattern stands for."""
    if setting is None:
        return None
    if setting in NAMED_PATTERNS:
        return NAMED_PATTERNS[setting]
    parts = [part.strip("[](){}'\" ") for part in re.split("[,;|]", setting)]
    if _NAME.fullmatch(setting.strip()) or (len(parts) == 1 and parts[0] in NAMED_PATTERNS):
        meant = _nearest(parts[0])
        raise InputError(
            f"tokenizer.pattern={setting} is not the name of a pattern. {f'Did you mean {meant}? ' if meant else ''}"
            f"The names are {NAMES}. To match this very text, write (?:{setting})."
        )
    are_names = all(map(_NAME.fullmatch, parts)) and any(map(_nearest, parts))
    if len(parts) > 1 and (are_names or NAMED_PATTERNS.keys() & parts):
        raise InputError(
            f"tokenizer.pattern={setting} looks like a list, and a run takes one pattern. To compare several, sweep "
            f"with -m tokenizer.pattern=gpt2,cl100k and put each regular expression in quotes. The names are {NAMES}."
        )
    return setting


def _nearest(text: str) -> str | None:
    plain = re.sub(r"_base|[\W_]", "", text.rpartition("/")[2].lower())
    found = difflib.get_close_matches(plain, _MEANT, n=1, cutoff=0.7)
    return _MEANT[found[0]] if found else None
