"""Documents from files or from memory, and their seeded split."""

import logging
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from tokexp.corpus import Split, ends_of, lengths_of
from tokexp.errors import InputError
from tokexp.settings.data import DataSettings
from tokexp.sources.formats import folder_reader, suffixes
from tokexp.sources.paths import PathSpec, find_files
from tokexp.sources.splitting import held_out
from tokexp.text.corpus import Documents, TextBlock, utf8
from tokexp.text.options import TextData
from tokexp.text.readers.demo import demo_lines
from tokexp.text.readers.formats import check_format, pack, read_file

logger = logging.getLogger(__name__)

_GROUP = 2**16  # documents that are drawn from at once


def text_files(path: PathSpec) -> list[Path]:
    return find_files(path, suffixes("text"), lambda folder: bool(folder_reader(folder, "text")))


def read_documents(path: PathSpec, data: DataSettings) -> Documents:
    files, options = text_files(path), TextData.of(data)
    for file in files:
        check_format(file, options)
    return Documents(lambda: (block for file in files for block in read_file(file, options)))


def documents_from(strings: Iterable[str]) -> Documents:
    """One document for each string; a single string is one document."""
    texts = [strings] if isinstance(strings, str) else strings
    blocks = list(pack(utf8(text, index) for index, text in enumerate(texts)))
    return Documents(lambda: iter(blocks))


def demo_documents(seed: int) -> Documents:
    return documents_from(demo_lines(seed))


def split_documents(documents: Documents, holdout: float, seed: int) -> Split:
    """Hold out whole documents. This reads the text once, to count them."""
    if holdout == 0:
        return Split(documents, None)
    count = sum(len(part.ends) - part.is_open for part in documents.parts())
    if count < 2:
        logger.warning(
            "The text is a single document, so nothing is held out. Use data.unit=line, or set data.test_path."
        )
        return Split(documents, None)
    quota = min(max(round(count * holdout), 1), count - 1)

    @lru_cache(maxsize=2)
    def draw(group: int) -> NDArray[np.bool_]:
        """Each group holds out its share of the quota, so no array is as long as the corpus."""
        start, end = group * _GROUP, min((group + 1) * _GROUP, count)
        share = end * quota // count - start * quota // count
        return held_out(end - start, share / (end - start), seed + (group << 64))

    def side(is_held_out: bool) -> Iterator[TextBlock]:
        first = 0
        for part in documents.parts():
            start, end = first, first + len(part.ends)
            first = end - part.is_open
            if end > count:
                first = end
                break
            drawn = np.concatenate([draw(group) for group in range(start // _GROUP, (end - 1) // _GROUP + 1)])
            kept = drawn[start % _GROUP :][: end - start] == is_held_out
            if kept.any():
                yield _select(part, kept)
        if first != count:
            raise InputError("The text files changed while they were being read. Run again when they are complete.")

    return Split(Documents(lambda: side(False)), Documents(lambda: side(True)))


def _select(block: TextBlock, kept: NDArray[np.bool_]) -> TextBlock:
    edges = np.append(0, block.ends)[np.flatnonzero(np.diff(kept, prepend=False, append=False))]
    runs = [block.data[start:end] for start, end in edges.reshape(-1, 2).tolist()]
    return TextBlock(b"".join(runs), ends_of(lengths_of(block.ends)[kept]), block.is_open and bool(kept[-1]))
