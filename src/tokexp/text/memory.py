"""Roughly the memory of a whole job on text. The text is streamed, so what counts is its distinct words."""

from collections.abc import Sequence

from tokexp.settings import Settings
from tokexp.stages.memory import training_bytes
from tokexp.text.corpus import Documents
from tokexp.text.options import ByteOptions, PhraseOptions

_SAMPLE_BYTES = 2**22
_HEAPS_EXPONENT = 0.7  # distinct words grow with this power of the text (Heaps' law)
_WORD_COPIES = 6  # bytes for each byte of a distinct word, while they are counted
_BLOCKS_BYTES = 2**24  # that are being read and encoded


def job_bytes(corpus: Documents, grid: Sequence[Settings]) -> list[int]:
    size, sampled, words = 0, 0, set[bytes]()
    for part in corpus.parts():
        size += len(part.data)
        if sampled < _SAMPLE_BYTES:
            sampled += len(part.data)
            words.update(part.data.split())
    distinct = int(sum(map(len, words)) * (size / max(sampled, 1)) ** _HEAPS_EXPONENT)

    def needed(settings: Settings) -> int:
        is_whole = ByteOptions.of(settings).pattern is None or PhraseOptions.of(settings).phrase_from is not None
        return _BLOCKS_BYTES + _WORD_COPIES * distinct + training_bytes(size if is_whole else distinct, settings)

    return [needed(settings) for settings in grid]
