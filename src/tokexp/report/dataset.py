"""The settings that were measured on the same data, ranked by the goal."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from tokexp.report.setting import RATE, Job, Setting, grouped, identity, unbeaten
from tokexp.report.view import View
from tokexp.report.wording import describe
from tokexp.settings.goal import Goal, Objective

_PROBE_RESULTS = ("probe/score", "probe/error", "probe/bits_per_byte")  # the most telling first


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
        faults = not self.may_win(setting), setting.excess(self.goal.constraints), setting.is_flawed
        return *faults, *results, setting.values["vocab_size"] or 0

    @property
    def leading_metrics(self) -> list[str]:
        """Those that the goal names, and the rate unless it is one of them."""
        named = self.goal.metrics
        return named if {RATE, self.rate_metric} & set(named) else [*named, RATE]

    @property
    def rate_metric(self) -> str:
        return f"{self.split}/tokens_per_{self.view.unit}"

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
