"""The start and the failure of a job in its folder, as the process that watches the job writes them."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml
from filelock import FileLock, Timeout

from tokexp.errors import InputError
from tokexp.files import OUTPUT_MARKER, PARTIAL_SUFFIX, write_json, write_text
from tokexp.settings.section import Section
from tokexp.store import layout
from tokexp.store.plan import Job

_RESULTS = (
    *(f"{table}.parquet" for table in ("merges", "extraction", "curve", "usage", "vocabulary")),
    *("sample.json", "profile.json", layout.TOKENIZER, layout.PROVENANCE),
)


class Failure(Section):
    cause: str
    is_input_error: bool = False
    traceback: str | None = None


@contextmanager
def exclusive(folder: Path, lock_name: str, *, wait_seconds: float = 2) -> Iterator[None]:
    """One process at a time writes a folder. The system frees the lock when its holder dies."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / lock_name, timeout=wait_seconds)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another tokexp process is writing to {folder}. Wait for it, or use another folder."
        ) from None
    try:
        yield
    finally:
        lock.release()


def is_finished(folder: Path) -> bool:
    return (folder / layout.METRICS).exists()


def begin(job: Job) -> None:
    """Clear what an unfinished attempt left, and write the config."""
    folder = Path(job.folder)
    _discard_results(folder)
    (folder / layout.FAILURE).unlink(missing_ok=True)
    (folder / OUTPUT_MARKER).touch()
    write_text(folder / layout.CONFIG, yaml.safe_dump(job.settings.model_dump(), sort_keys=False, allow_unicode=True))


def record_failure(job: Job, failure: Failure) -> None:
    folder = Path(job.folder)
    if is_finished(folder):
        return
    # On a full disk even this may fail. The job then counts as not run, and a resume picks it up.
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        _discard_results(folder)
        record = {"format_version": layout.FORMAT_VERSION, "sweep": job.sweep, "job": job.number}
        write_json(folder / layout.FAILURE, record | failure.model_dump())


def _discard_results(folder: Path) -> None:
    for path in (*(folder / name for name in _RESULTS), *folder.glob(f".*{PARTIAL_SUFFIX}")):
        path.unlink(missing_ok=True)
    for name in ("bias", layout.MEASURES):
        shutil.rmtree(folder / name, ignore_errors=True)


def require_unused(folder: Path, *, for_sweep: bool) -> None:
    """A folder may hold other things, but none that a new run or sweep would overwrite."""
    if (folder / layout.PLAN).exists():
        raise InputError(f"{folder} already holds a sweep. Use another folder, or go on with: tokexp resume {folder}")
    if is_finished(folder):
        raise InputError(f"{folder} already holds a finished run, which is never overwritten. Use another folder.")
    if for_sweep:
        taken = [
            path for path in folder.glob("*") if path.name.isdigit() or path.name in (layout.SUMMARY, layout.REPORT)
        ]
    elif (folder / OUTPUT_MARKER).exists():  # an attempt of ours that did not finish
        taken = []
    else:
        names = (layout.CONFIG, layout.LOG, layout.FAILURE, layout.MEASURES, "bias", "wandb", *_RESULTS)
        taken = [folder / name for name in names if (folder / name).exists()]
    if taken:
        raise InputError(f"{taken[0]} exists and would be overwritten. Use another folder.")
