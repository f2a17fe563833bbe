"""Encoding as the library that wrote the file would, with its added tokens and pre-tokenizers."""

from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
from pydantic import BaseModel, Field

from tokexp.corpus import IdSequences, ends_of
from tokexp.errors import InputError
from tokexp.merges import Merges, MergeTable
from tokexp.text.corpus import Documents, TextBlock
from tokexp.text.families.byte import BYTES, ByteTokenizer
from tokexp.text.patterns.pretokenizer import Pretokenizer
from tokexp.text.pretrained.spec import AddedToken, AddedTokenFinder, Reading
from tokexp.text.spelling import readable

_NOT_IN_UTF8 = {0xC0, 0xC1, *range(0xF5, 0x100)}


class Stored(BaseModel):
    """The alphabet's values. Its arrays hold the bytes of all the file's tokens, those past the cutoff too."""

    cutoff: int = Field(ge=0)
    reading: Reading  # with the added tokens below the cutoff
    special_tokens: dict[str, int]


class PretrainedTokenizer(ByteTokenizer):
    def __init__(self, spellings: list[bytes], stored: Stored, merges: Merges) -> None:
        merges = MergeTable.of(merges)
        merges = merges.filter(np.maximum(merges.left, merges.right) < stored.cutoff)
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
            merges,
            pattern=reading.patterns[-1] if reading.patterns else None,
            special_tokens={token.content: token.id for token in reading.added} | stored.special_tokens,
            byte_ids=[byte_ids[value] for value in range(BYTES)],
            spellings=kept,
            whole_words=reading.whole_words,
        )
        rules = zip(merges.left.tolist(), merges.right.tolist(), merges.token.tolist(), strict=True)
        if any(kept.get(left, b"") + kept.get(right, b"") != kept.get(token) for left, right, token in rules):
            raise InputError("The merge table does not fit the vocabulary. Restore the run folder from a copy.")
        del self._ordinary[size:]
        self.pretokenizer = Pretokenizer.from_patterns(reading.patterns)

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
        """A cut next to whitespace starts a new text, and could part an added token from its whitespace."""
        added = self.reading.added
        spaced = any(token.lstrip or token.rstrip or token.content.split() != [token.content] for token in added)
        can_cut = not (spaced or self.reading.prefix_space or (added and self.pattern is None))
        return super().blocks(documents) if can_cut else documents.blocks()

    def describe(self, tokens: Sequence[int], merges: Merges) -> list[str]:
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
