"""Runs, grouped so that like is compared with like: by dataset, then by setting, with seeds as repeats."""

import json
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

from tokexp.domain import domain_of
from tokexp.errors import InputError
from tokexp.report.view import View
from tokexp.report.wording import describe
from tokexp.settings.flat import flatten, reading_values
from tokexp.settings.paths import path_keys
from tokexp.store import bias
from tokexp.store.run import Run
from tokexp.store.study import varying_keys

Item = TypeVar("Item")

_REPEAT_KEYS = ("seed", "threads", "repeats", "cache")


def grouped(items: Iterable[Item], key: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def identity(values: dict[str, Any], keys: Iterable[str]) -> str:
    return json.dumps([values[key] for key in keys])


@dataclass(frozen=True, eq=False)
class Job:
    """A run whose config and metrics can be read."""

    run: Run
    name: str
    values: dict[str, Any]

    def number(self, metric: str) -> float | None:
        value = self.run.metrics.get(metric)
        return value if isinstance(value, int | float) and abs(value) < sys.float_info.max**0.25 else None

    @property
    def split(self) -> str:
        return "test" if "test/tokens" in self.run.metrics else "train"

    @cached_property
    def view(self) -> View:
        return domain_of(self.run.settings.data).view

    @cached_property
    def has_users_scores(self) -> bool:
        return any((self.run.folder / bias.FOLDER).glob(f"{bias.EXTERNAL_PREFIX}*"))

    @property
    def rate(self) -> float | None:
        """Tokens for each step or byte. Unlike their number, it does not follow the size of a seed's split."""
        size = self.number(f"{self.split}/{self.view.unit}s")
        tokens = self.number(f"{self.split}/tokens")
        return tokens / size if tokens and size else None


@dataclass(frozen=True)
class Spread:
    mean: float
    deviation: float | None  # the sample's standard deviation; None for one value

    @staticmethod
    def of(values: Iterable[float | None]) -> "Spread | None":
        known = [value for value in values if value is not None]
        if not known:
            return None
        mean = float(f"{statistics.fmean(known):.12g}")  # float noise must not break a tie
        return Spread(mean, statistics.stdev(known) if len(known) > 1 else None)


@dataclass(frozen=True, eq=False)
class Setting:
    """The jobs that differ only in their seed, or in what changes no result."""

    jobs: list[Job]
    label: str

    @property
    def values(self) -> dict[str, Any]:
        return self.jobs[0].values

    @cached_property
    def by_seed(self) -> dict[int, Job]:
        return {job.values["seed"]: job for job in reversed(self.jobs)}

    def spread(self, metric: str) -> Spread | None:
        return Spread.of(job.number(metric) for job in self.by_seed.values())

    @cached_property
    def rate(self) -> Spread:
        rate = Spread.of(job.rate for job in self.by_seed.values())
        assert rate is not None
        return rate

    @cached_property
    def is_flawed(self) -> bool:
        flaw = self.jobs[0].view.flaw
        return flaw is not None and any(map(flaw.marks, self.jobs))

    @cached_property
    def seconds(self) -> Spread | None:
        """Training time at the fastest thread count. A job with cached merges has none."""
        teams = grouped(self.jobs, lambda job: job.number("train/threads"))
        times = [Spread.of(job.number("train/seconds") for job in team) for team in teams]
        return min(filter(None, times), key=lambda time: time.mean, default=None)


def alike(settings: Iterable[Setting], keys: Sequence[str]) -> list[list[Setting]]:
    return grouped(settings, lambda setting: identity(setting.values, keys))


@dataclass(frozen=True, eq=False)
class Dataset:
    """The jobs that were measured on the same data. Token counts compare only within it."""

    label: str
    jobs: list[Job]
    keys: list[str]  # those that vary between its settings

    @cached_property
    def settings(self) -> list[Setting]:
        """The best first."""
        groups = grouped((job for job in self.jobs if job.rate), lambda job: identity(job.values, self.keys))
        settings = [
            Setting(jobs, describe(jobs[0].values, self.keys or ["tokenizer", "vocab_size"])) for jobs in groups
        ]
        return sorted(settings, key=_standing)

    @property
    def split(self) -> str:
        return self.jobs[0].split

    @property
    def split_name(self) -> str:
        return "held-out" if self.split == "test" else "training"

    @property
    def view(self) -> View:
        return self.jobs[0].view

    @property
    def flaw_label(self) -> str:
        return self.view.flaw.label if self.view.flaw else ""

    @cached_property
    def directions(self) -> dict[str, str]:
        """The main metrics of the measures that ran, each with min or max."""
        return {
            metric: way
            for job in self.jobs
            for metric, way in job.run.directions.items()
            if job.number(metric) is not None
        }

    @property
    def rate_name(self) -> str:
        return f"{self.split_name} tokens per {self.view.unit}"

    @cached_property
    def seeds(self) -> set[int]:
        return {job.values["seed"] for job in self.jobs}


class Study:
    """All that a report is about. Damage to a run is noted here, and never ends the report."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = runs
        self.damage: dict[Run, str] = {}
        readable = [run for run in runs if self._is_readable(run)]
        self.sweeps = list(dict.fromkeys(run.sweep_name for run in readable))
        self.keys = varying_keys(readable)
        self.jobs = [Job(run, self.name_of(run), dict.fromkeys(self.keys) | flatten(run.settings)) for run in readable]
        groups = grouped((job for job in self.jobs if job.run.status == "finished"), _dataset_identity)
        self.datasets = [
            Dataset(label, jobs, self._setting_keys(jobs))
            for label, jobs in zip(_dataset_labels(groups), groups, strict=True)
        ]

    def name_of(self, run: Run) -> str:
        folder = run.folder.absolute()
        return folder.name if len(self.sweeps) <= 1 or not folder.name.isdigit() else "/".join(folder.parts[-2:])

    def _is_readable(self, run: Run) -> bool:
        try:
            _ = run.settings, run.metrics, run.cause, run.status == "finished" and run.data_fingerprint
        except InputError as error:
            self.damage[run] = str(error)
            return False
        try:
            if run.status == "finished":
                run.require_intact_tokenizer()
        except InputError as error:
            self.damage[run] = str(error)  # its metrics still count
        return True

    def _setting_keys(self, jobs: list[Job]) -> list[str]:
        keys = [key for key in self.keys if key not in (*_place_keys(), *_REPEAT_KEYS) and not key.startswith("wandb.")]
        return [key for key in keys if len({identity(job.values, [key]) for job in jobs}) > 1]


def _place_keys() -> list[str]:
    """The fingerprint stands for these, since files move."""
    return [key for key in path_keys() if key.startswith("data.")]


def _standing(setting: Setting) -> tuple[float, ...]:
    first = setting.jobs[0]
    errors = [setting.spread(f"{first.split}/{error.metric}") for error in first.view.errors[:1]]
    error = next((error.mean for error in errors if error), 0)
    return setting.is_flawed, setting.rate.mean, error, setting.values["vocab_size"] or 0


def _dataset_identity(job: Job) -> Hashable:
    content = [job.run.data_fingerprint.get(key) for key in _place_keys()]
    return json.dumps([content, reading_values(job.run.settings)]), job.split


def _dataset_labels(groups: list[list[Job]]) -> list[str]:
    """The data's name, and whatever tells it from others of that name."""
    values = [jobs[0].values for jobs in groups]
    names = [describe(one, ["data.path" if one["data.path"] else "data"]).partition("=")[2] for one in values]
    labels = []
    reading = dict.fromkeys(["data", *(key for jobs in groups for key in reading_values(jobs[0].run.settings))])
    reading["data.test_path"] = None
    for name, one in zip(names, values, strict=True):
        namesakes = [other for other_name, other in zip(names, values, strict=True) if other_name == name]
        keys = [key for key in reading if key in one and any(it.get(key) != one[key] for it in namesakes)]
        labels.append(f"{name} {describe(one, keys)}".strip())
    return [
        label if labels.count(label) == 1 else f"{label} (the files of job {jobs[0].name})"
        for label, jobs in zip(labels, groups, strict=True)
    ]
