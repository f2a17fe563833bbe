"""The bytes of each token, from the atoms and the merge table."""

from collections.abc import Sequence

from tokexp import limits
from tokexp.errors import InputError
from tokexp.merges import MergeTable

MAX_ID = 2 * limits.MAX_VOCAB_SIZE  # the largest vocabulary and the largest window
MAX_READABLE = 256  # bytes of a token that are shown


def spell(known: Sequence[bytes], merges: MergeTable) -> list[bytes]:
    """Extend `known`, which is by id and empty where an id has no bytes yet, with the tokens that the rules make."""
    rules = merges.left, merges.right, merges.token
    if any(((column < 0) | (column > MAX_ID)).any() for column in rules):
        raise InputError("The merge table holds an id that no vocabulary has. Restore it from a copy.")
    lefts, rights, tokens = (column.tolist() for column in rules)
    spelled = [*known, *[b""] * (max([-1, *lefts, *rights, *tokens]) + 1 - len(known))]

    # Sizes come first, since a damaged table can double a token's size with each rule.
    sizes = list(map(len, spelled))
    for left, right, token in zip(lefts, rights, tokens, strict=True):
        if not sizes[token]:
            sizes[token] = sizes[left] + sizes[right]
        if not (sizes[left] and sizes[right]) or token in (left, right):
            raise InputError(f"Merge {token} joins {left} and {right}, which no earlier rule makes. Restore the table.")
        if sizes[token] > limits.MAX_TOKEN_BYTES:
            raise InputError(
                f"Token {token} is longer than the limit of {limits.MAX_TOKEN_BYTES:,} bytes. Lower vocab_size."
            )
    limits.require_memory(3 * sum(sizes), "Spelling the vocabulary", "Lower vocab_size.")

    for left, right, token in zip(lefts, rights, tokens, strict=True):
        spelled[token] = spelled[token] or spelled[left] + spelled[right]
    return spelled


def readable(token: bytes, most: int = MAX_READABLE) -> str:
    """Bytes that are not whole UTF-8 show as escapes, such as \\xe2\\x80."""
    text = token[:most].decode(errors="backslashreplace")
    return text if len(token) <= most else f"{text} … ({len(token)} bytes in all)"
