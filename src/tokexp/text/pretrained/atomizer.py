"""Cuts a file's vocabulary to vocab_size, and stores it as an alphabet and merges."""

import logging
from itertools import count
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from tokexp.bundle import Bundle
from tokexp.corpus import lengths_of
from tokexp.errors import InputError
from tokexp.merges import Merges
from tokexp.settings import Settings
from tokexp.stages.base import Atomized
from tokexp.stages.imported import ImportedRules
from tokexp.text.corpus import Documents, TextBlock
from tokexp.text.options import PretrainedOptions
from tokexp.text.patterns.names import resolve_pattern
from tokexp.text.patterns.pretokenizer import Pretokenizer
from tokexp.text.pretrained.source import KINDS, locate, read_source
from tokexp.text.pretrained.spec import PretrainedFile
from tokexp.text.pretrained.tokenizer import PretrainedTokenizer, Stored
from tokexp.tokenizer.base import Atomizer

logger = logging.getLogger(__name__)


def _require_clean_cut(file: PretrainedFile, options: PretrainedOptions, settings: Settings) -> None:
    """A cut must keep every byte, and leave the merges that training would have had at that size."""
    byte_ids = [token for token, data in file.tokens.items() if len(data) == 1]
    if not byte_ids:
        raise InputError(f"{options.path} has no token for any byte. Use a byte-level BPE tokenizer.")
    kept = file.rules[:, 2] < settings.cutoff
    in_order = not (kept[1:] > kept[:-1]).any()
    if in_order and max(byte_ids) < settings.cutoff:
        return
    is_sorted = (np.diff(file.rules[:, 2]) >= 0).all()
    last = max(byte_ids) if is_sorted else max(*byte_ids, file.rules[:, 2].max())
    cause = f"its bytes have ids up to {last}" if is_sorted else "its ids are not in the order of its merges"
    raise InputError(
        f"vocab_size={settings.vocab_size} cannot cut {options.path}: {cause}. "
        f"Set vocab_size={last + 1 + settings.vocab_size - settings.cutoff} or more."
    )


def _atomize(documents: Documents, settings: Settings) -> Atomized[ImportedRules]:
    _check(settings)
    options = PretrainedOptions.of(settings)
    path, cutoff, special = (
        str(options.path),
        settings.cutoff,
        options.special_tokens,
    )
    file = read_source(path, options.pattern)
    _require_clean_cut(file, options, settings)
    if file.left_out:
        logger.warning(
            "The post_processor %s of %s is not applied: ids are those of add_special_tokens=False.",
            " and ".join(file.left_out),
            path,
        )
    added = [token for token in file.reading.added if token.id < cutoff]
    if twice := [token.content for token in added if token.content in special]:
        raise InputError(f"{path} already has the added token {twice[0]!r}. Take it out of tokenizer.special_tokens.")
    size = max([*file.tokens, *(token.id for token in file.reading.added)]) + 1
    stored = Stored(
        cutoff=cutoff,
        reading=file.reading.model_copy(update={"added": added}),
        special_tokens=dict(zip(special, count(min(size, cutoff)))),
    )
    spelled = TextBlock.of([file.tokens.get(token, b"") for token in range(size)])
    alphabet = Bundle(stored.model_dump(), {"bytes": np.frombuffer(spelled.data, np.uint8), "ends": spelled.ends})
    first_merge = int(file.rules[:, 2].min(initial=min(size, cutoff)))
    return Atomized(alphabet, first_merge, ImportedRules(file.rules, size))


def _build(alphabet: Bundle, merges: Merges) -> PretrainedTokenizer:
    damaged = InputError("The pretrained tokenizer's vocabulary is damaged. Restore the run folder from a copy.")
    try:
        stored, data, ends = Stored.model_validate(alphabet.values), alphabet.arrays["bytes"], alphabet.arrays["ends"]
    except (ValidationError, KeyError) as error:
        raise damaged from error
    if data.dtype != np.uint8 or ends.dtype != np.int64 or data.ndim != 1 or ends.ndim != 1:
        raise damaged
    if (lengths_of(ends) < 0).any() or ends.min(initial=0) < 0 or ends[-1:].tolist() != [len(data)]:
        raise damaged
    return PretrainedTokenizer(TextBlock(data.tobytes(), ends).documents(), stored, merges)


def _check(settings: Settings) -> None:
    options = PretrainedOptions.of(settings)
    if not options.path:
        raise InputError(f"tokenizer=pretrained needs tokenizer.path: {KINDS}.")
    Pretokenizer.from_pattern(resolve_pattern(options.pattern))


def _files(settings: Settings) -> dict[str, list[Path]]:
    path = PretrainedOptions.of(settings).path
    return {} if path is None else {"tokenizer.path": locate(path)}


ATOMIZER = Atomizer(_atomize, _build, check=_check, material=ImportedRules, files=_files)
