"""Reads a file of ranks, as tiktoken's loader does. It ranks byte strings and does not say which pair made each."""

import base64

import numpy as np

from tokexp.errors import InputError
from tokexp.text.pretrained.pairs import last_split
from tokexp.text.pretrained.spec import PretrainedFile, Reading, check_ids


def read_tiktoken(content: bytes, reading: Reading) -> PretrainedFile:
    ranks: dict[bytes, int] = {}
    for number, line in enumerate(content.splitlines(), start=1):
        if not line.strip():
            continue
        try:
            encoded, rank = line.split()
            ranks[base64.b64decode(encoded)] = int(rank)  # not strictly: Whisper's file has "=" for an empty token
        except ValueError:
            raise InputError(f"Line {number}, {line[:60]!r}, is not a token in base64 and its rank. Mend it.") from None
    check_ids(ranks)
    tokens = dict(sorted((rank, token) for token, rank in ranks.items()))
    rules = []
    for made, token in tokens.items():
        middle = last_split(token, lambda left, right: ranks.get(left + right))
        if middle and token[:middle] in ranks and token[middle:] in ranks:
            rules.append((ranks[token[:middle]], ranks[token[middle:]], made))
    reading = reading.model_copy(update={"whole_words": True})
    return PretrainedFile(tokens, np.array(rules, np.int64).reshape(-1, 3), reading)
