"""A byte-level BPE tokenizer from someone else's file, with the file's own ids."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import count

import numpy as np
import polars as pl
import xxhash
from pydantic import BaseModel, Field, ValidationError

from tokexp._native import text as native
from tokexp.bundle import Bundle
from tokexp.corpus import Documents, IdSequences, TextBlock, ends_of, lengths_of
from tokexp.errors import InputError
from tokexp.settings import Settings
from tokexp.stages.base import Atomized
from tokexp.stages.imported import ImportedRules
from tokexp.tokenizer.base import Atomizer
from tokexp.tokenizer.byte import BYTES, ByteTokenizer
from tokexp.tokenizer.pretokenizer import Pretokenizer
from tokexp.tokenizer.pretrained_source import KINDS, locate, read_source
from tokexp.tokenizer.pretrained_spec import AddedToken, AddedTokenFinder, PretrainedFile, Reading
from tokexp.tokenizer.spelling import readable

logger = logging.getLogger(__name__)

_CUT = b"\xff"  # what Split.MARKED cuts at
_NOT_IN_UTF8 = {0xC0, 0xC1, *range(0xF5, 0x100)}


class _Stored(BaseModel):
    """The alphabet's values. Its arrays hold the bytes of all the file's tokens, those past the cutoff too."""

    cutoff: int = Field(ge=0)
    reading: Reading  # with the added tokens below the cutoff
    special_tokens: dict[str, int]


class PretrainedTokenizer(ByteTokenizer):
    def __init__(self, spellings: list[bytes], stored: _Stored, merges: pl.DataFrame) -> None:
        self.reading = reading = stored.reading
        self._spellings = spellings
        self._finder = AddedTokenFinder(reading.added)
        kept = {token: data for token, data in enumerate(spellings[: stored.cutoff]) if data}
        byte_ids = {data[0]: token for token, data in kept.items() if len(data) == 1}
        # A byte that the file lacks gets an id past the end, which no text that is accepted can produce.
        size = max(kept, default=-1) + 1
        self.missing_bytes = sorted(set(range(BYTES)) - byte_ids.keys())
        byte_ids |= dict(zip(self.missing_bytes, count(size)))
        super().__init__(
            merges.filter((pl.max_horizontal("left", "right") < stored.cutoff).fill_null(True)),
            pattern=reading.patterns[-1] if reading.patterns else None,
            special_tokens={token.content: token.id for token in reading.added} | stored.special_tokens,
            byte_ids=[byte_ids[value] for value in range(BYTES)],
            spellings=kept,
            whole_words=reading.whole_words,
        )
        rules = self.merges.select("left", "right", "token").iter_rows()
        if any(kept.get(left, b"") + kept.get(right, b"") != kept.get(token) for left, right, token in rules):
            raise InputError("The merge table does not fit the vocabulary. Restore the run folder from a copy.")
        del self._ordinary[size:]
        if len(reading.patterns) > 1:
            # In a group, GPT-2's pattern is not taken for the native splitter, which cannot follow another.
            steps = [Pretokenizer.from_pattern(f"(?:{pattern})") for pattern in reading.patterns]
            self.pretokenizer = Pretokenizer(native.Split.MARKED, partial(_mark_in_turn, steps))

    def encode(self, x: str) -> list[int]:
        return self.encode_batch([x])[0]

    def encode_block(self, block: TextBlock, *, by_line: bool = False) -> IdSequences:
        if self._is_plain(block):
            self._require_known_bytes(block.data)
            return super().encode_block(block, by_line=by_line)
        documents = self._pieces(block)
        pieces = [piece for document in documents for piece in document]
        texts = TextBlock.of([piece if isinstance(piece, bytes) else b"" for piece in pieces])
        self._require_known_bytes(texts.data)
        encoded = super().encode_block(texts)
        is_added = np.array([isinstance(piece, AddedToken) for piece in pieces], bool)
        added = [piece.id for piece in pieces if isinstance(piece, AddedToken)]
        ids = np.insert(encoded.ids, encoded.ends[is_added], added)
        piece_ends = np.append(0, encoded.ends + np.cumsum(is_added))
        return IdSequences(ids, piece_ends[ends_of(list(map(len, documents)))])

    def round_trip(self, block: TextBlock) -> TextBlock:
        if self._is_plain(block):
            return block
        return TextBlock.of([b"".join(map(_bytes_of, document)) for document in self._pieces(block)])

    def blocks(self, documents: Documents) -> Iterator[TextBlock]:
        """A cut before whitespace starts a new text, and could part an added token from its whitespace."""
        added = self.reading.added
        spaced = any(token.lstrip or token.rstrip or token.content.split() != [token.content] for token in added)
        can_cut = not (spaced or self.reading.prefix_space or (added and self.pattern is None))
        return super().blocks(documents) if can_cut else documents.blocks()

    def describe(self, tokens: Sequence[int], merges: pl.DataFrame) -> list[str]:
        spelled = dict(enumerate(self.token_bytes())) | {i: data for i, data in enumerate(self._spellings) if data}
        return [readable(spelled.get(token, b"")) for token in tokens]

    def _is_plain(self, block: TextBlock) -> bool:
        return not (self.reading.prefix_space or self._finder.occurs_in(block.data))

    def _pieces(self, block: TextBlock) -> list[list[bytes | AddedToken]]:
        """Each document as added tokens, and the texts between them that are encoded apart."""

        def prepared(text: str) -> bytes:
            return (f" {text}" if self.reading.prefix_space and not text.startswith(" ") else text).encode()

        return [
            [
                prepared(piece) if isinstance(piece, str) else piece
                for piece in self._finder.split(data.decode())
                if piece
            ]
            for data in block.documents()
        ]

    def _require_known_bytes(self, data: bytes) -> None:
        for value in self.missing_bytes:
            if value not in _NOT_IN_UTF8 and (at := data.find(value)) >= 0:
                raise InputError(
                    f"The pretrained vocabulary has no token for the byte 0x{value:02x}, which this text holds: "
                    f"{data[max(at - 20, 0) : at + 20]!r}. Remove it from the text, or use a tokenizer with all bytes."
                )


def _bytes_of(piece: bytes | AddedToken) -> bytes:
    return piece if isinstance(piece, bytes) else piece.content.encode()


def _mark_in_turn(steps: list[Pretokenizer], document: bytes) -> bytes:
    for step in steps:
        assert step.prepare is not None
        document = _CUT.join(map(step.prepare, filter(None, document.split(_CUT))))
    return document


def source_digest(path: str) -> str:
    """A hash of the content of the files that `path` stands for."""
    digest = xxhash.xxh3_128()
    for file in locate(path):
        try:
            digest.update(xxhash.xxh3_128_digest(file.read_bytes()))
        except OSError as error:
            raise InputError(f"Cannot read {file} ({error.strerror}). Check tokenizer.path.") from error
    return digest.hexdigest()


def _require_clean_cut(file: PretrainedFile, settings: Settings) -> None:
    """A cut must keep every byte, and leave the merges that training would have had at that size."""
    byte_ids = [token for token, data in file.tokens.items() if len(data) == 1]
    if not byte_ids:
        raise InputError(f"{settings.tokenizer.path} has no token for any byte. Use a byte-level BPE tokenizer.")
    kept = file.rules[:, 2] < settings.cutoff
    in_order = not (kept[1:] > kept[:-1]).any()
    if in_order and max(byte_ids) < settings.cutoff:
        return
    is_sorted = (np.diff(file.rules[:, 2]) >= 0).all()
    last = max(byte_ids) if is_sorted else max(*byte_ids, file.rules[:, 2].max())
    cause = f"its bytes have ids up to {last}" if is_sorted else "its ids are not in the order of its merges"
    raise InputError(
        f"vocab_size={settings.vocab_size} cannot cut {settings.tokenizer.path}: {cause}. "
        f"Set vocab_size={last + 1 + settings.vocab_size - settings.cutoff} or more."
    )


def _atomize(documents: Documents, settings: Settings) -> Atomized[ImportedRules]:
    _check(settings)
    path, cutoff, special = str(settings.tokenizer.path), settings.cutoff, settings.tokenizer.special_tokens
    file = read_source(path, settings.tokenizer.pattern)
    _require_clean_cut(file, settings)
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
    stored = _Stored(
        cutoff=cutoff,
        reading=file.reading.model_copy(update={"added": added}),
        special_tokens=dict(zip(special, count(min(size, cutoff)))),
    )
    spelled = TextBlock.of([file.tokens.get(token, b"") for token in range(size)])
    alphabet = Bundle(stored.model_dump(), {"bytes": np.frombuffer(spelled.data, np.uint8), "ends": spelled.ends})
    first_merge = int(file.rules[:, 2].min(initial=min(size, cutoff)))
    return Atomized(alphabet, first_merge, ImportedRules(file.rules, size))


def _build(alphabet: Bundle, merges: pl.DataFrame) -> PretrainedTokenizer:
    damaged = InputError("The pretrained tokenizer's vocabulary is damaged. Restore the run folder from a copy.")
    try:
        stored, data, ends = _Stored.model_validate(alphabet.values), alphabet.arrays["bytes"], alphabet.arrays["ends"]
    except (ValidationError, KeyError) as error:
        raise damaged from error
    if data.dtype != np.uint8 or ends.dtype != np.int64 or data.ndim != 1 or ends.ndim != 1:
        raise damaged
    if (lengths_of(ends) < 0).any() or ends.min(initial=0) < 0 or ends[-1:].tolist() != [len(data)]:
        raise damaged
    return PretrainedTokenizer(TextBlock(data.tobytes(), ends).documents(), stored, merges)


def _check(settings: Settings) -> None:
    if not settings.tokenizer.path:
        raise InputError(f"tokenizer=pretrained needs tokenizer.path: {KINDS}.")
    Pretokenizer.from_pattern(settings.tokenizer.pattern)


ATOMIZER = Atomizer(
    _atomize, _build, reads=("tokenizer.path", "tokenizer.pattern", "tokenizer.special_tokens"), check=_check
)
