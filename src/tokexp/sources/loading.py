"""From the data settings to a corpus, its split and its fingerprint."""

import logging
from collections import Counter
from pathlib import Path

import numpy as np
import xxhash

from tokexp.actions.corpus import Cells, Episodes
from tokexp.actions.readers.demo import demo_episodes
from tokexp.actions.readers.formats import find_datasets, unread_settings
from tokexp.actions.readers.joining import join_actions, join_cells
from tokexp.actions.readers.numpy_files import read_cells
from tokexp.actions.readers.recording import Recording
from tokexp.actions.readers.splitting import select, split_episodes
from tokexp.corpus import Corpus, Split
from tokexp.errors import InputError, reading
from tokexp.settings.data import DataSettings
from tokexp.sources.paths import PathSpec, find_files
from tokexp.text.corpus import Documents

logger = logging.getLogger(__name__)


def load_split(data: DataSettings, seed: int) -> Split:
    if not data.is_generated:
        _warn_of_repeats(data)
    if data.test_path is not None:
        return _read_both(_path(data), data.test_path, data)
    corpus = _generate(data, seed) if data.is_generated else read_corpus(_path(data), data)
    if isinstance(corpus, Documents):
        from tokexp.text.readers.documents import split_documents

        return split_documents(corpus, data.holdout, seed)
    return split_episodes(corpus, data.holdout, seed)


def read_corpus(path: PathSpec, data: DataSettings) -> Corpus:
    """All of `path`, read as the kind of data that `data` names."""
    if data.kind == "text":
        from tokexp.text.readers.documents import read_documents

        return read_documents(path, data)
    if data.is_real_valued:
        return join_actions(_read_actions(path, data))
    return join_cells([read_cells(file, data) for file in input_paths(path, data)])


def fingerprint(data: DataSettings) -> dict[str, str]:
    """A hash of what `path` and `test_path` hold. It follows content and order, not names or places."""
    if data.is_generated:
        return {}
    paths = {"path": _path(data), "test_path": data.test_path}
    return {key: _hash_path(path, data) for key, path in paths.items() if path is not None}


def _path(data: DataSettings) -> PathSpec:
    if data.path is None:
        raise InputError(f"data={data.name} reads files. Set data.path to a file, a folder or a glob.")
    return data.path


def _generate(data: DataSettings, seed: int) -> Corpus:
    if data.kind == "text":
        from tokexp.text.readers.documents import demo_documents

        return demo_documents(seed)
    return demo_episodes(seed)


def input_paths(path: PathSpec, data: DataSettings) -> list[Path]:
    """The files and dataset folders that `path` stands for."""
    if data.is_real_valued:
        return [file for file, _ in find_datasets(path, data)]
    if data.kind == "text":
        from tokexp.text.readers.documents import text_files

        return text_files(path)
    return find_files(path, [".npz"])


def _read_actions(path: PathSpec, data: DataSettings) -> list[Recording]:
    datasets = find_datasets(path, data)
    if unread := unread_settings((form for _, form in datasets), data):
        logger.warning(f"Reading {path} makes no use of {' or '.join(unread)}: the values are taken without it.")
    return [form.read(file, data) for file, form in datasets]


def _warn_of_repeats(data: DataSettings) -> None:
    """Held-out figures of data that was also trained on look better than they are."""
    paths = [_path(data)] if data.test_path is None else [_path(data), data.test_path]
    counts = Counter(file.resolve() for path in paths for file in input_paths(path, data))
    if (data.test_path is not None or data.holdout > 0) and (twice := [file for file in counts if counts[file] > 1]):
        logger.warning(
            f"{twice[0]} is read more than once, so held-out data may have been trained on. "
            "Let data.path and data.test_path name each file once."
        )


def _read_both(path: PathSpec, test_path: PathSpec, data: DataSettings) -> Split:
    """Held-out steps get the dimensions and bins of the training data."""
    if data.kind == "text":
        return Split(read_corpus(path, data), read_corpus(test_path, data))
    both: Episodes | Cells
    if data.is_real_valued:
        train = _read_actions(path, data)
        both = join_actions(train + _read_actions(test_path, data))
    else:
        parts = [read_cells(file, data) for file in input_paths(path, data)]
        train = [recording for recording, _ in parts]
        both = join_cells(parts + [read_cells(file, data) for file in input_paths(test_path, data)])
    is_train = np.arange(len(both)) < sum(len(recording.ends) for recording in train)
    if (unseen := np.flatnonzero(both.active.any(axis=0) & ~both.active[is_train].any(axis=0))).size:
        raise InputError(
            f"data.test_path ({test_path}) has dimension {unseen[0]}, which no training episode has. "
            "Hold out data of the same robots."
        )
    return Split(select(both, is_train), select(both, ~is_train))


def _hash_path(path: PathSpec, data: DataSettings) -> str:
    if data.is_real_valued:
        digests = [
            _hash_recording(form.read(file, data)) if form.may_hold_images else _hash_file(file)
            for file, form in find_datasets(path, data)
        ]
    else:
        digests = [_hash_file(file) for file in input_paths(path, data)]
    return xxhash.xxh3_128_hexdigest(b"".join(digests))


def _hash_file(file: Path) -> bytes:
    """The suffix counts too: it decides how the bytes are read."""
    name = file.name.lower()
    digest = xxhash.xxh3_128(Path(name.removesuffix(".gz")).suffix.encode(errors="replace") + b"\0")
    with reading(file, "a file"), file.open("rb") as stream:
        while block := stream.read(2**20):
            digest.update(block)
    return digest.digest()


def _hash_recording(recording: Recording) -> bytes:
    digest = xxhash.xxh3_128(repr((recording.values.dtype.str, recording.values.shape, recording.names)).encode())
    digest.update(np.ascontiguousarray(recording.values).data)
    digest.update(recording.ends.data)
    return digest.digest()
