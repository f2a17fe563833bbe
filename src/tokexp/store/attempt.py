"""The start and the failure of a job in its folder, as the process that watches the job writes them."""

import itertools
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import yaml

from tokexp.errors import InputError
from tokexp.files import OUTPUT_MARKER, PARTIAL_SUFFIX, write_json, write_text
from tokexp.locks import locked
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
    is_lasting: bool = False  # the same settings and files would fail again, unlike after a kill or a full disk
    traceback: str | None = None


@contextmanager
def exclusive(folder: Path, lock_name: str, *, wait_seconds: float | None = 2) -> Iterator[None]:
    """One process at a time writes a folder. An interruption is told how to go on, where there is a way."""
    with locked(folder / lock_name, wait_seconds):
        try:
            yield
        except KeyboardInterrupt as interruption:
            if (folder / layout.PLAN).exists():
                interruption.add_note(f"To go on: {layout.resume_command(folder)}")
            raise


def holds(folder: Path, name: str) -> bool:
    """By listing: an NFS client remembers for a while that a file was missing, but opens a folder afresh."""
    try:
        return name in os.listdir(folder)  # noqa: PTH208
    except (FileNotFoundError, NotADirectoryError):
        return False


def is_finished(folder: Path) -> bool:
    return holds(folder, layout.METRICS)


def begin(job: Job) -> None:
    """Clear what an unfinished attempt left, and write the config."""
    folder = Path(job.folder)
    discard_results(folder)
    (folder / layout.FAILURE).unlink(missing_ok=True)
    (folder / OUTPUT_MARKER).touch()
    write_text(folder / layout.CONFIG, yaml.safe_dump(job.settings.model_dump(), sort_keys=False, allow_unicode=True))


def record_failure(job: Job, failure: Failure) -> None:
    """It deletes nothing, so it needs no lock: should the job finish after all, its metrics outrank this."""
    folder = Path(job.folder)
    # On a full disk even this may fail. The job then counts as not run, and a resume picks it up.
    with suppress(OSError):
        if not is_finished(folder):
            folder.mkdir(parents=True, exist_ok=True)
            record = {"format_version": layout.FORMAT_VERSION, "sweep": job.sweep, "job": job.number}
            write_json(folder / layout.FAILURE, record | failure.model_dump())


def outcome(folder: Path) -> Failure | None:
    """Of a job that has ended elsewhere."""
    if is_finished(folder):
        return None
    if not holds(folder, layout.FAILURE):
        return Failure(cause=f"The job has ended, but {folder} shows neither its results nor its failure.")
    record = layout.read_json(folder / layout.FAILURE)
    return Failure.model_validate({key: record[key] for key in record.keys() & Failure.model_fields})


def set_aside(folder: Path) -> Path:
    """Moves a damaged job's folder out of its sweep's way, whole."""
    home = folder.with_name(layout.DAMAGED)
    home.mkdir(exist_ok=True)
    places = (home / f"{folder.name}-{number}" for number in itertools.count(1))
    with locked(folder / layout.JOB_LOCK):
        return folder.rename(next(place for place in places if not place.exists()))


def discard_results(folder: Path) -> None:
    """Only for the holder of the job's lock."""
    for path in (*(folder / name for name in _RESULTS), *folder.glob(f".*{PARTIAL_SUFFIX}")):
        if not path.is_dir():
            path.unlink(missing_ok=True)
    for name in ("bias", layout.MEASURES):
        shutil.rmtree(folder / name, ignore_errors=True)


def require_unused(folder: Path, *, for_sweep: bool) -> None:
    """A folder may hold other things, but none that a new run or sweep would overwrite."""
    if (folder / layout.PLAN).exists():
        command = layout.resume_command(folder)
        raise InputError(f"{folder} already holds a sweep. Use another folder, or go on with: {command}")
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
