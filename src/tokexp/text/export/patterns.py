"""A byte tokenizer's pattern, as other libraries must be given it."""

from tokexp.errors import InputError
from tokexp.text.options import GPT2_PATTERN
from tokexp.text.patterns.names import GPT2_PATTERNS
from tokexp.text.patterns.portable import portable


def exported_pattern(pattern: str | None, purpose: str = "To export, train with") -> str | None:
    if pattern is None:
        return None
    try:
        return GPT2_PATTERN if pattern in GPT2_PATTERNS else portable(pattern, rewrite=True)
    except InputError as error:
        raise InputError(f"{error} {purpose} a tokenizer.pattern that does without it.") from None
