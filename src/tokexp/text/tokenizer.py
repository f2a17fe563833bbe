"""What the tokenizers of text share: a pre-tokenizer, an alphabet, merges inside words, and phrases."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tokexp import limits
from tokexp._native import text as native
from tokexp.corpus import IdSequences, ends_of, join_blocks, starts_of
from tokexp.errors import InputError
from tokexp.merges import PHRASE_STAGE, Merges, MergeTable
from tokexp.stages.adjacent import WeightedSequences
from tokexp.text.conventions import Conventions, role_ids
from tokexp.text.corpus import Documents, TextBlock, utf8
from tokexp.text.normalizing import normalize, normalize_block
from tokexp.text.options import Normalizer
from tokexp.text.patterns.pretokenizer import Pretokenizer
from tokexp.text.spelling import MAX_ID, readable, spell
from tokexp.tokenizer.base import Tokenizer

_BLOCK_BYTES_PER_THREAD = 2**20
_HELD_BYTES_PER_ID = 10  # in its block and in the whole, with a share of its line's end
_REBUILT = ("_numbers", "_encoder", "_decoder")
_require_room_for_text = partial(limits.require_memory, purpose="The decoded text", fix="Decode fewer ids at once.")


class TextTokenizer(Tokenizer):
    unknown_id: int | None = None
    normalizer: Normalizer | None = None
    roles: Mapping[str, int] = {}  # the ids of bos, eos and pad, where they are named
    appended_tokens: Sequence[str] = ()  # tokenizer.special_tokens, which no text encodes to
    is_checked = True  # whether `round_trip` says what decoding gives

    def __init__(
        self, pretokenizer: Pretokenizer, known: Mapping[int, bytes], merges: MergeTable, special: Mapping[str, int]
    ) -> None:
        """`known` holds the bytes of the atoms by id, and may hold those of other tokens."""
        self.pretokenizer = pretokenizer
        self.merge_table = merges
        self.special_tokens = dict(special)
        if not all(0 <= token <= MAX_ID for token in (*known, *special.values())):
            raise InputError(f"The vocabulary holds an id outside 0 to {MAX_ID:,}. Check the tokenizer's file.")
        self._ordinary = spell([known.get(token, b"") for token in range(max(known) + 1)], merges)
        self._has_phrases = PHRASE_STAGE in merges.stage

    def follow(self, conventions: Conventions, nameable: Mapping[str, int]) -> None:
        """`nameable` holds the tokens that may take a role."""
        self.normalizer, self.roles = conventions.normalizer, role_ids(conventions.roles, nameable)
        self.appended_tokens = conventions.special_tokens
        self.eos_id = self.roles.get("eos")

    @abstractmethod
    def _alphabet(self) -> native.Alphabet: ...

    def round_trip(self, block: TextBlock) -> TextBlock:
        """What `decode_block` must give for the block's ids, worked out without encoding."""
        return normalize_block(block, self.normalizer)

    def count_dropped(self, block: TextBlock) -> int:
        """The characters that the vocabulary lacks, and that get not even an unknown token."""
        return 0

    def atom_lengths(self) -> NDArray[np.int64]:
        """How many atoms each id stands for."""
        return np.array(list(map(len, self.token_bytes())), np.int64)

    @cached_property
    def vocab_size(self) -> int:
        return max([len(self._ordinary) - 1, *self.special_tokens.values()]) + 1

    def special_ids(self) -> dict[str, int]:
        return self.special_tokens

    def token_bytes(self) -> list[bytes]:
        """What each id decodes to, special tokens included. It is empty for an id that is not in use."""
        tokens = self._ordinary + [b""] * (self.vocab_size - len(self._ordinary))
        for text, token in self.special_tokens.items():
            tokens[token] = text.encode()
        return tokens

    def encode(self, x: str) -> list[int]:
        data, prepare = utf8(x, 0), self.pretokenizer.prepare
        if self.normalizer:
            data = normalize(x, self.normalizer).encode()
        threads = limits.thread_count(self.threads) if len(data) > native.TASK_BYTES else 1
        return self._encoder.encode_one(prepare(data) if prepare else data, threads, self._numbers)

    def encode_batch(self, xs: Sequence[str]) -> list[list[int]]:
        if isinstance(xs, str):
            raise InputError("encode_batch takes a list of strings. For one string, call encode.")
        # Block after block reuses the same memory, which saves a large batch most of its page faults.
        blocks = _blocks_of(list(xs), _BLOCK_BYTES_PER_THREAD * limits.thread_count(self.threads))
        lists: list[list[int]] = []
        for sequences in map(self.encode_block, blocks):
            lists += native.to_lists(sequences.ids, sequences.ends, self._numbers)
        return lists

    def encode_block(self, block: TextBlock, *, by_line: bool = False) -> IdSequences:
        return self._merge(normalize_block(block, self.normalizer), by_line)

    def _merge(self, block: TextBlock, by_line: bool = False) -> IdSequences:
        block = self.pretokenizer.prepare_block(block)
        return IdSequences(*self._encoder.encode(block.data, block.ends, by_line, limits.thread_count(self.threads)))

    def encode_corpus(self, corpus: Documents) -> Iterator[IdSequences]:
        return map(self.encode_block, corpus.blocks())

    def encode_lines(self, documents: Documents, threads: int | None) -> WeightedSequences:
        """The whole corpus, one sequence a line: what phrases are learned from."""
        self.threads = threads
        weights = [np.empty(0, np.int64)]

        def blocks() -> Iterator[IdSequences]:
            for source in documents.weighted_sources or [documents]:
                for block in source.blocks():
                    yield (lines := self.encode_block(block, by_line=True))
                    weights.append(np.broadcast_to(source.weight, len(lines.ends)))

        whole = join_blocks(blocks(), _HELD_BYTES_PER_ID, "Holding every line for tokenizer.phrase_from")
        line_weights = np.concatenate(weights) if documents.weighted_sources else None
        return WeightedSequences(whole.ids, whole.ends, line_weights, unit=documents.unit)

    def blocks(self, documents: Documents) -> Iterator[TextBlock]:
        """The documents in blocks that give the same ids one by one as together. Blocks may be open."""
        return documents.blocks() if self._has_phrases or self.normalizer else self.pretokenizer.blocks(documents)

    def decode(self, ids: Sequence[int], *, errors: str = "strict") -> str:
        """Ids that cut a character are an error, unless `errors` names another of Python's handlers."""
        return self.decode_batch([ids], errors=errors)[0]

    def decode_batch(self, batch: Sequence[Sequence[int]], *, errors: str = "strict") -> list[str]:
        texts: list[str] = []
        try:
            texts.extend(data.decode(errors=errors) for data in self._decode_each(batch))
        except UnicodeDecodeError as error:
            sequence = len(texts)
            ends = np.cumsum(
                np.array(list(map(len, self.token_bytes())))[IdSequences.from_lists([batch[sequence]]).ids]
            )
            raise InputError(
                f"Sequence {sequence}, position {np.searchsorted(ends, error.start, side='right')}: the ids do not "
                f'spell whole UTF-8 ({error.reason}). Call decode_bytes, or pass errors="replace".'
            ) from None
        return texts

    def decode_bytes(self, ids: Sequence[int]) -> bytes:
        return self._decode_each([ids])[0]

    def decode_block(self, sequences: IdSequences) -> TextBlock:
        """The tokens' bytes, back to back. Nothing checks that they are UTF-8."""
        threads = limits.thread_count(self.threads)
        return TextBlock(*self._decoder.decode(sequences.ids, sequences.ends, threads, _require_room_for_text))

    def describe(self, tokens: Sequence[int], merges: Merges) -> list[str]:
        # In the merge table, the ids of special tokens belong to merges past the cutoff.
        spelled = spell(self._ordinary, MergeTable.of(merges))
        return [self._show(spelled[token]) for token in tokens]

    def _show(self, token: bytes) -> str:
        return readable(token)

    def _decode_each(self, batch: Sequence[Sequence[int]]) -> list[bytes]:
        return self.decode_block(IdSequences.from_lists(batch)).documents()

    @cached_property
    def _numbers(self) -> tuple[int, ...]:
        """Lists of ids share these objects. Making an int for each token would cost more than encoding it."""
        return tuple(range(self.vocab_size))

    @cached_property
    def _encoder(self) -> native.Encoder:
        merges = self.merge_table
        rules = np.stack([merges.left, merges.right, merges.token], axis=1).astype(np.int32)
        is_phrase = merges.stage == PHRASE_STAGE
        return native.Encoder(self.pretokenizer.split, self._alphabet(), rules[~is_phrase], rules[is_phrase])

    @cached_property
    def _decoder(self) -> native.Decoder:
        tokens = TextBlock.of(self.token_bytes())
        return native.Decoder(tokens.data, tokens.ends)

    def __getstate__(self) -> dict[str, Any]:
        """The native parts are made again when used, so a tokenizer can be sent to worker processes."""
        return {name: value for name, value in vars(self).items() if name not in _REBUILT}


def _blocks_of(texts: list[str], block_size: int) -> Iterator[TextBlock]:
    """No Python code runs per text, since a line takes less time to encode than a few calls do."""
    try:
        block_numbers = starts_of(ends_of(np.fromiter(map(len, texts), np.int64, len(texts)) + 1)) // block_size
        for start, end in pairwise([*np.flatnonzero(np.diff(block_numbers, prepend=-1)).tolist(), len(texts)]):
            yield TextBlock.of(list(map(str.encode, texts[start:end])))
    except (TypeError, UnicodeEncodeError):
        for index, text in enumerate(texts):
            utf8(text, index)  # names the one at fault
        raise


def trained_special_tokens(conventions: Conventions, atom_count: int, merges: MergeTable) -> dict[str, int]:
    """Check that the merges take the ids after the atoms, and give the special tokens the ids after those."""
    if not merges.counts_from(atom_count):
        raise InputError(f"The merges do not take the ids from {atom_count} on. Restore the run folder from a copy.")
    return conventions.ids_from(atom_count + len(merges))
