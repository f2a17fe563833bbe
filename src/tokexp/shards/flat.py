"""The flat file of ids that pretraining code maps into memory."""

from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tokexp.corpus import IdSequences, lengths_of
from tokexp.errors import InputError
from tokexp.files import atomic_file, write_json
from tokexp.shards.format import DESCRIPTION, FORMAT_VERSION, Header, Written
from tokexp.tokenizer.base import Tokenizer

TOKENS, OFFSETS = "tokens.bin", "offsets.npy"
_OFFSET = np.dtype("<i8")
_LISTED_TOKENS = 8


def end_id(tokenizer: Tokenizer, token: str | None) -> int:
    """`token` is the text of a special token, or any id. None takes the tokenizer's own end token."""
    special = tokenizer.special_ids()
    if token is None and tokenizer.eos_id is not None:
        return tokenizer.eos_id
    if token is not None and token in special:
        return special[token]
    if token is not None and token.isdecimal() and len(token) <= 10 and int(token) < 2**32:
        return int(token)
    problem = "This tokenizer names no end token" if token is None else f"--eos {token} is no special token, nor an id"
    listed = ", ".join(list(special)[:_LISTED_TOKENS]) + ", …" * (len(special) > _LISTED_TOKENS)
    choices = f"one of its special tokens ({listed}), or " if special else ""
    raise InputError(f"{problem}. Give --eos {choices}an id: the first that it does not use is {tokenizer.vocab_size}.")


def write_flat(blocks: Iterable[IdSequences], eos: int, header: Header, folder: Path) -> Written:
    """Both files are streamed, so memory follows one block."""
    dtype = np.dtype("<u2" if max(header.vocab_size - 1, eos) < 2**16 else "<u4")
    records = tokens = empty = 0
    with atomic_file(folder / TOKENS) as ids, atomic_file(folder / OFFSETS) as offsets:
        _write_shape(offsets, 1)
        offsets.write(np.zeros(1, _OFFSET).data)
        for block in blocks:
            ids.write(np.insert(block.ids.astype(dtype), block.ends, eos).data)
            offsets.write((tokens + block.ends + np.arange(1, len(block) + 1)).astype(_OFFSET).data)
            records, tokens = records + len(block), tokens + len(block.ids) + len(block)
            empty += int(np.count_nonzero(lengths_of(block.ends) == 0))
        offsets.seek(0)
        _write_shape(offsets, records + 1)
    facts = {"dtype": dtype.name, "eos": eos, "records": records, "tokens": tokens}
    whose = {"vocab_size": max(header.vocab_size, eos + 1), "tokenizer": header.tokenizer, "part": header.part}
    write_json(folder / DESCRIPTION, {"format_version": FORMAT_VERSION, **facts, **whose})
    return Written(1, records, tokens, empty, f"{dtype.name}, each record ends with {eos}")


def _write_shape(file: BinaryIO, length: int) -> None:
    """numpy pads the header so that it keeps its size however far the first axis grows."""
    np.lib.format.write_array_header_1_0(file, {"descr": _OFFSET.str, "fortran_order": False, "shape": (length,)})
