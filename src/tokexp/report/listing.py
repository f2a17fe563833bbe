"""Every job with the command that repeats it, and those that gave no result with their causes."""

import shlex
from contextlib import suppress
from dataclasses import dataclass

from tokexp.errors import InputError
from tokexp.report.panels import Panel, Table
from tokexp.report.results import Job, Study, grouped
from tokexp.report.wording import describe, figure, shortened, value_of
from tokexp.store import layout
from tokexp.store.run import Run

MAX_CAUSE_LENGTH = 4000
_STATES = {"finished": "finished", "failed": "failed", "missing": "not run"}


@dataclass(frozen=True)
class Problem:
    """The jobs that share one cause."""

    state: str
    cause: str
    jobs: list[str]
    commands: list[str]
    traceback: str = ""


def state_of(study: Study, run: Run) -> str:
    return "damaged" if run in study.damage else _STATES[run.status]


def repeat_command(run: Run) -> str:
    """A job without results has nothing to compare with, so its sweep is resumed."""
    if run.status == "finished":
        return shlex.join(["tokexp", "rerun", str(run.folder.absolute())])
    sweep = run.folder.absolute().parent
    return layout.resume_command(sweep) if (sweep / layout.PLAN).exists() else ""


def problems(study: Study) -> list[Problem]:
    unfinished = [job for job in study.jobs if job.run.status != "finished"]
    found = [
        Problem(
            _STATES[jobs[0].run.status],
            shortened(jobs[0].run.cause or "", MAX_CAUSE_LENGTH),
            [f"job {job.name}  {describe(job.values, study.keys)}" for job in jobs],
            list(dict.fromkeys(filter(None, (repeat_command(job.run) for job in jobs)))),
            _traceback(jobs[0].run),
        )
        for jobs in grouped(unfinished, lambda job: job.run.cause)
    ]
    return found + [
        Problem("damaged", shortened(cause, MAX_CAUSE_LENGTH), [f"job {study.name_of(run)}"], [])
        for run, cause in study.damage.items()
    ]


def _traceback(run: Run) -> str:
    if run.status == "failed" and not run.is_input_error:
        with suppress(InputError):
            return str(layout.read_json(run.folder / layout.FAILURE).get("traceback") or "")[-MAX_CAUSE_LENGTH:]
    return ""


def all_jobs(study: Study) -> Panel:
    jobs = {job.run: job for job in study.jobs}
    rows = [
        [study.name_of(run), state_of(study, run), *_cells(study, jobs[run])]
        if run in jobs
        else [study.name_of(run), "damaged", *[""] * (len(study.keys) + 3)]
        for run in study.runs
    ]
    columns = ["job", "status", *study.keys, "tokens", "training seconds", "command to repeat it"]
    styles = ["number", "text", *["setting"] * len(study.keys), "number", "number", "command"]
    note = "Tokens are held-out ones where a job has any. A click selects a command; summary.parquet has every metric."
    return Panel("", note, table=Table(columns, rows, styles, is_searchable=True), width="full")


def _cells(study: Study, job: Job) -> list[str]:
    seconds = "cached" if job.run.metrics.get("train/cached") else figure(job.number("train/seconds"))
    values = [value_of(key, job.values[key]) for key in study.keys]
    return [*values, figure(job.number(f"{job.split}/tokens")), seconds, repeat_command(job.run)]
