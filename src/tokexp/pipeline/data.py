"""The identity of a run's input files, and the way back to its splits."""

import xxhash

from tokexp import sources
from tokexp.corpus import Split
from tokexp.errors import InputError, reading
from tokexp.pipeline.components import atomizer_of
from tokexp.settings import Settings
from tokexp.settings.paths import relocate
from tokexp.store.run import Run

MOVED_KEYS = ("data.path", "data.test_path", "data.test_sets")  # overrides that go with a run's own splits


def fingerprint(settings: Settings) -> dict[str, str]:
    """A hash of the content behind each path key that this run reads. Moving the files does not change it."""
    hashes = {f"data.{key}": digest for key, digest in sources.fingerprint(settings.data).items()}
    for key, files in atomizer_of(settings).files(settings).items():
        with reading(key, "a file"):
            hashes[key] = xxhash.xxh3_128_hexdigest(b"".join(xxhash.xxh3_128_digest(it.read_bytes()) for it in files))
    return hashes


def changed_keys(now: dict[str, str], then: dict[str, str]) -> list[str]:
    return sorted(key for key in now.keys() | then.keys() if now.get(key) != then.get(key))


def require_same_data(settings: Settings, expected: dict[str, str]) -> None:
    if changed := changed_keys(fingerprint(settings), expected):
        raise InputError(f"The files at {' and '.join(changed)} changed while this job read them. Run it again.")


def open_split(run: Run, moved: dict[str, str] | None = None) -> Split:
    """The very splits that `run` used. `moved` gives new values of the MOVED_KEYS."""
    settings = relocate(run.settings, moved or {})
    now = {f"data.{key}": digest for key, digest in sources.fingerprint(settings.data).items()}
    then = {key: digest for key, digest in run.data_fingerprint.items() if key.startswith("data.")}
    if changed := changed_keys(now, then):
        raise InputError(f"The files at {' and '.join(changed)} are not those that {run.folder} used. Restore them.")
    return sources.load_split(settings.data, settings.seed)
