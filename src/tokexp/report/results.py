"""Runs, grouped so that like is compared with like: by dataset, then by setting, with seeds as repeats."""

import json
import math
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

from tokexp.analysis.evaluation import SETS
from tokexp.domain import domain_of
from tokexp.errors import InputError
from tokexp.report.labels import label_apart
from tokexp.report.view import View
from tokexp.report.wording import describe, value_of
from tokexp.settings.flat import flatten, reading_values
from tokexp.settings.goal import GOAL_KEYS, Constraint, Goal, Objective
from tokexp.settings.paths import path_keys
from tokexp.store import bias
from tokexp.store.run import Run
from tokexp.store.study import varying_keys

Item = TypeVar("Item")

RATE = "tokens for each unit"  # stands for `Job.rate` where a metric is named
_REPEAT_KEYS = ("seed", "threads", "repeats", "cache", "data.parallel", "data.holdout", *GOAL_KEYS)
_TEST_KEYS = ("data.test_path", "data.test_sets")
_PROBE_RESULTS = ("probe/score", "probe/error", "probe/bits_per_byte")  # the most telling first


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
        value = self.rate if metric == RATE else self.run.metrics.get(metric)
        return value if isinstance(value, int | float) and abs(value) < sys.float_info.max**0.25 else None

    @property
    def split(self) -> str:
        return "test" if "test/tokens" in self.run.metrics else "train"

    @cached_property
    def view(self) -> View:
        return domain_of(self.run.settings.data).view

    @cached_property
    def set_names(self) -> list[str]:
        parts = (metric.split("/") for metric in self.run.metrics)
        return [part[1] for part in parts if part[0] == SETS and part[2:] == ["tokens"]]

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
    stderr: float | None = None  # of the mean, where the runs give their own. The deviation is then a standard error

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
        if metric not in self._spreads:
            self._spreads[metric] = self.seconds if metric == "train/seconds" else self._over_seeds(metric)
        return self._spreads[metric]

    @cached_property
    def _spreads(self) -> dict[str, Spread | None]:
        return {}

    def _over_seeds(self, metric: str) -> Spread | None:
        jobs = [job for job in self.by_seed.values() if job.number(metric) is not None]
        spread = Spread.of(job.number(metric) for job in jobs)
        errors = [error for job in jobs if (error := job.number(f"{metric}_stderr")) is not None]
        if spread is None or len(errors) < len(jobs):
            return spread
        stderr = math.hypot(*errors) / len(jobs)
        return Spread(spread.mean, max(stderr, (spread.deviation or 0) / math.sqrt(len(jobs))), stderr)

    def loss(self, objective: Objective) -> float:
        """Less is better, and no figure is worst."""
        spread = self.spread(objective.metric)
        return objective.sign * spread.mean if spread else math.inf

    def worst(self, constraint: Constraint) -> float | None:
        """A bound must hold on every seed."""
        if constraint.metric == "train/seconds":
            return self.seconds.mean if self.seconds else None
        return max((job.number(constraint.metric) for job in self.by_seed.values()), key=constraint.excess)

    def excess(self, constraints: Iterable[Constraint]) -> float:
        return sum(constraint.excess(self.worst(constraint)) for constraint in constraints)

    @cached_property
    def warnings(self) -> dict[str, str]:
        """By the metric that each is about."""
        return {metric: text for job in reversed(self.jobs) for metric, text in job.run.warnings.items()}

    @cached_property
    def rate(self) -> Spread:
        rate = self.spread(RATE)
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


def unbeaten(settings: Iterable[Setting], first: Objective, second: Objective) -> list[Setting]:
    """The Pareto front: those that no other beats in one objective without losing in the other, by the first."""
    front: list[Setting] = []
    last = (math.inf, math.inf)
    places = {setting: (setting.loss(first), setting.loss(second)) for setting in settings}
    for setting, place in sorted(places.items(), key=lambda item: item[1]):
        if math.inf not in place and (place[1] < last[1] or place == last):
            front.append(setting)
            last = place
    return front


def alike(settings: Iterable[Setting], keys: Sequence[str]) -> list[list[Setting]]:
    return grouped(settings, lambda setting: identity(setting.values, keys))


@dataclass(frozen=True, eq=False)
class Dataset:
    """The jobs that were measured on the same data. Token counts compare only within it."""

    label: str
    jobs: list[Job]
    keys: list[str]  # those that vary between its settings
    chosen_goal: dict[str, Any] | None = None  # by field of `Goal`, in place of the runs' own

    @cached_property
    def stored_goals(self) -> list[Goal]:
        return [goal for goal in dict.fromkeys(job.run.settings.goal for job in self.jobs) if goal != Goal()]

    @cached_property
    def goal(self) -> Goal:
        """It always has an objective: the one named, else the probe's result that most jobs have, else the tokens."""
        goal = replace(next(iter(self.stored_goals), Goal()), **self.chosen_goal or {})
        probed = [metric for metric in _PROBE_RESULTS if metric in self.directions]
        metric = max(probed, key=lambda it: sum(job.number(it) is not None for job in self.jobs), default=RATE)
        return replace(goal, objectives=goal.objectives or (Objective(self.directions.get(metric, "min"), metric),))

    @cached_property
    def settings(self) -> list[Setting]:
        """The best first."""
        groups = grouped((job for job in self.jobs if job.rate), lambda job: identity(job.values, self.keys))
        settings = [
            Setting(jobs, describe(jobs[0].values, self.keys or ["tokenizer", "vocab_size"])) for jobs in groups
        ]
        settings.sort(key=self._standing)
        if len(self.goal.objectives) > 1:
            front = set(unbeaten(self._contenders(settings), *self.goal.objectives))
            settings.sort(key=lambda setting: setting not in front)
        return settings

    @cached_property
    def contenders(self) -> list[Setting]:
        """Those that can win, the best first."""
        return self._contenders(self.settings)

    @cached_property
    def front(self) -> list[Setting]:
        return unbeaten(self.contenders, self.goal.objectives[0], self.goal.objectives[-1])

    def may_win(self, setting: Setting) -> bool:
        is_measured = all(setting.spread(objective.metric) for objective in self.goal.objectives)
        return is_measured and not setting.excess(self.goal.constraints)

    def _contenders(self, ranked: list[Setting]) -> list[Setting]:
        return [setting for setting in ranked if self.may_win(setting) and setting.is_flawed == ranked[0].is_flawed]

    def _standing(self, setting: Setting) -> tuple[float, ...]:
        error = next((error.mean for error in map(setting.spread, self.errors[:1]) if error), 0)
        results = (*map(setting.loss, self.goal.objectives), setting.rate.mean, error)
        return not self.may_win(setting), setting.is_flawed, *results, setting.values["vocab_size"] or 0

    def has_any(self, metric: str) -> bool:
        """Whether it is other than 0 for some job."""
        return any(job.number(metric) for job in self.jobs)

    @cached_property
    def errors(self) -> list[str]:
        """The metrics of what is lost, the main one first, unless no job loses anything."""
        metrics = [f"{self.split}/{error.metric}" for error in self.view.errors]
        return metrics if metrics and self.has_any(metrics[0]) else []

    def title_of(self, metric: str) -> str:
        """A metric that the user named keeps its name."""
        titles = {RATE: self.rate_name, f"{self.split}/tokens": "tokens", "train/vocab_size": "vocabulary size"}
        titles |= {"train/seconds": "training seconds"} | {
            f"{self.split}/{it.metric}": it.title for it in self.view.errors
        }
        return metric if metric != RATE and metric in self.goal.metrics else titles.get(metric, metric)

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

    def __init__(self, runs: Sequence[Run], chosen_goal: dict[str, Any] | None = None) -> None:
        self.runs = runs
        self.damage: dict[Run, str] = {}
        readable = [run for run in runs if self._is_readable(run)]
        self.sweeps = list(dict.fromkeys(run.sweep_name for run in readable))
        self.keys = varying_keys(readable)
        self.jobs = [Job(run, self.name_of(run), dict.fromkeys(self.keys) | flatten(run.settings)) for run in readable]
        for key in self.keys:
            label_apart([job.values for job in self.jobs], key)
        groups = grouped((job for job in self.jobs if job.run.status == "finished"), _dataset_identity)
        self.datasets = [
            Dataset(label, jobs, self._setting_keys(jobs), chosen_goal)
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
        keys = [key for key in keys if len({identity(job.values, [key]) for job in jobs}) > 1]
        return ["data.path"] * _tell_training_data_apart(jobs) + keys


def _tell_training_data_apart(jobs: list[Job]) -> bool:
    """Whether it differs. If so, each content gets one value of data.path, however its files moved or changed."""
    groups = grouped(jobs, lambda job: job.run.data_fingerprint.get("data.path"))
    paths = [group[0].values["data.path"] for group in groups]
    for group, path in zip(groups, paths, strict=True) if len(groups) > 1 else ():
        own = path if paths.count(path) == 1 else f"{value_of('data.path', path)} (version {groups.index(group) + 1})"
        for job in group:
            job.values["data.path"] = own
    return len(groups) > 1


def _place_keys() -> list[str]:
    """The fingerprint stands for these, since files move."""
    return [key for key in path_keys() if key.startswith("data.")]


def _dataset_identity(job: Job) -> Hashable:
    """Where the test data has files of its own, what was trained on is a setting like any other."""
    keys = [key for key in _place_keys() if key != "data.path" or not job.run.settings.data.has_test_files]
    content = {key: job.run.data_fingerprint.get(key) for key in keys}
    return json.dumps([content, reading_values(job.run.settings)]), job.split


def _data_name(jobs: list[Job]) -> str:
    """That of the training data, if the jobs share it."""
    is_shared = len({job.run.data_fingerprint.get("data.path") for job in jobs}) == 1
    key = next((key for key in (["data.path"] if is_shared else _TEST_KEYS) if jobs[0].values[key]), "data")
    return value_of(key, jobs[0].values[key])


def _dataset_labels(groups: list[list[Job]]) -> list[str]:
    """The data's name, and whatever tells it from others of that name."""
    values = [jobs[0].values for jobs in groups]
    names = [_data_name(jobs) for jobs in groups]
    labels = []
    reading = dict.fromkeys(["data", *(key for jobs in groups for key in reading_values(jobs[0].run.settings))])
    reading |= dict.fromkeys(_TEST_KEYS)
    for name, one in zip(names, values, strict=True):
        namesakes = [other for other_name, other in zip(names, values, strict=True) if other_name == name]
        keys = [key for key in reading if key in one and any(it.get(key) != one[key] for it in namesakes)]
        labels.append(f"{name} {describe(one, keys)}".strip())
    return [
        label if labels.count(label) == 1 else f"{label} (the files of job {jobs[0].name})"
        for label, jobs in zip(labels, groups, strict=True)
    ]
