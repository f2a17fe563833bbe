"""From the data settings to a corpus, its split and its fingerprint."""

import logging
from collections import Counter
from pathlib import Path

import xxhash

from tokexp.corpus import Corpus, Split
from tokexp.domain import domain_of
from tokexp.errors import InputError, reading
from tokexp.settings.data import DataSettings
from tokexp.sources.paths import PathSpec

logger = logging.getLogger(__name__)


def load_split(data: DataSettings, seed: int) -> Split:
    domain = domain_of(data)
    if data.is_generated:
        return domain.split(domain.select(domain.generate(seed), data), data.holdout, seed)
    _warn_of_repeats(data)
    if data.test_path is not None:
        return domain.read_pair(_path(data), data.test_path, data)
    return domain.split(domain.read(_path(data), data), data.holdout, seed)


def read_corpus(path: PathSpec, data: DataSettings) -> Corpus:
    """All of `path`, read as the kind of data that `data` names."""
    return domain_of(data).read(path, data)


def input_paths(path: PathSpec, data: DataSettings) -> list[Path]:
    """The files and dataset folders that `path` stands for."""
    return domain_of(data).input_paths(path, data)


def fingerprint(data: DataSettings) -> dict[str, str]:
    """A hash of `path`, of `test_path` and of each side array. It follows content and order, not names or places."""
    if data.is_generated:
        return {}
    domain, paths = domain_of(data), {"path": _path(data), "test_path": data.test_path}
    files = {key: domain.input_paths(path, data) for key, path in paths.items() if path is not None}
    digests = {key: [domain.digest(file, data) for file in own] for key, own in files.items()}
    for key in domain.side_keys(data):
        digests[key] = [domain.side_digest(file, data, key) for own in files.values() for file in own]
    return {key: xxhash.xxh3_128_hexdigest(b"".join(own)) for key, own in digests.items()}


def _path(data: DataSettings) -> PathSpec:
    if data.path is None:
        raise InputError(f"data={data.name} reads files. Set data.path to a file, a folder or a glob.")
    return data.path


def _warn_of_repeats(data: DataSettings) -> None:
    """Held-out figures of data that was also trained on look better than they are."""
    paths = [_path(data)] if data.test_path is None else [_path(data), data.test_path]
    counts = Counter(file.resolve() for path in paths for file in input_paths(path, data))
    if (data.test_path is not None or data.holdout > 0) and (twice := [file for file in counts if counts[file] > 1]):
        logger.warning(
            f"{twice[0]} is read more than once, so held-out data may have been trained on. "
            "Let data.path and data.test_path name each file once."
        )


def file_digest(file: Path) -> bytes:
    """The suffix counts too: it decides how the bytes are read."""
    name = file.name.lower()
    digest = xxhash.xxh3_128(Path(name.removesuffix(".gz")).suffix.encode(errors="replace") + b"\0")
    with reading(file, "a file"), file.open("rb") as stream:
        while block := stream.read(2**20):
            digest.update(block)
    return digest.digest()
