"""A sweep that grows: each batch of trials is chosen from the results so far, and stored before it runs."""

import math
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from tokexp.errors import InputError
from tokexp.pipeline.checks import check_settings
from tokexp.report.results import Dataset, Study
from tokexp.report.verdict import unknown_metrics
from tokexp.settings.flat import amend
from tokexp.store import layout
from tokexp.store.plan import GridPoint, Place, Plan, Search
from tokexp.store.run import Run
from tokexp.sweep import sampler
from tokexp.sweep.sampler import Outcome


def next_batch(search: Search, outcomes: Sequence[Outcome]) -> tuple[Search, list[GridPoint]]:
    """The search with its new trials, and their jobs."""

    def is_possible(place: Place) -> bool:
        """Two keys may each be in their range, and yet not go together."""
        try:
            for point in _points(search, place):
                check_settings(point.settings)
        except InputError:
            return False
        return True

    places = sampler.ask(search, outcomes, _objective_count(search), is_possible)
    points = [point for place in places for point in _points(search, place)]
    return search.model_copy(update={"trials": search.trials + places}), points


def grow(folder: Path, plan: Plan) -> Iterator[Plan]:
    """Yield the plan after each new batch. The caller has run all of its jobs before it asks for the next."""
    judged: list[Dataset | None] = []
    while (search := plan.search) is not None and len(search.trials) < search.n_trials:
        judged += [_results(folder, plan, search, trial) for trial in range(len(judged), len(search.trials))]
        _require_metrics(list(filter(None, judged)), search, folder)
        search, points = next_batch(search, [_outcome(dataset, search) for dataset in judged])
        if not points:
            print(f"The search ends after {len(search.trials)} trials: it finds no new setting.", file=sys.stderr)
            return
        plan = plan.model_copy(update={"search": search, "points": plan.points + points})
        plan.save(folder)
        yield plan


def _points(search: Search, place: Place) -> list[GridPoint]:
    template = next(one for one in search.templates if one.place.items() <= place.items())
    changes = {key: search.space[key].value_at(at) for key, at in place.items() if key not in template.place}
    grid = [amend(template.point.settings, changes | {"seed": seed}, []) for seed in search.seeds]
    return [template.point.model_copy(update={"settings": settings}) for settings in grid]


def _objective_count(search: Search) -> int:
    return len(search.templates[0].point.settings.goal.objectives) or 1


def _results(folder: Path, plan: Plan, search: Search, trial: int) -> Dataset | None:
    """As the report sees them, so that the search seeks what the report will crown. None if a job failed."""
    numbers = range(trial * len(search.seeds), (trial + 1) * len(search.seeds))
    study = Study([Run(folder / str(number), plan.job(folder, number)) for number in numbers])
    return next((it for it in study.datasets if len(it.jobs) == len(numbers) and it.settings), None)


def _outcome(dataset: Dataset | None, search: Search) -> Outcome:
    if dataset is None:
        return sampler.failure(_objective_count(search))
    setting = dataset.settings[0]
    losses = [setting.loss(objective) for objective in dataset.goal.objectives]
    excess = setting.excess(dataset.goal.constraints) + setting.is_flawed
    return Outcome(losses, math.inf if math.inf in losses else excess)


def _require_metrics(datasets: Sequence[Dataset], search: Search, folder: Path) -> None:
    """A misspelt metric would leave the search blind."""
    if len(datasets) >= search.n_jobs and all(map(unknown_metrics, datasets)):
        command = layout.resume_command(folder)
        raise InputError(f"{unknown_metrics(datasets[0])}\nGo on with: {command} objective=... or constraints=...")
