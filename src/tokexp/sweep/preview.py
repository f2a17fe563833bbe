"""What a sweep would do, found by reading its data and the cache. Nothing is trained or written."""

import logging
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tokexp import sources
from tokexp.corpus import Corpus
from tokexp.domain import domain_of
from tokexp.errors import InputError
from tokexp.pipeline import reuse
from tokexp.pipeline.components import plugins_of
from tokexp.report.results import grouped
from tokexp.settings import Settings
from tokexp.store.plan import Plan
from tokexp.sweep.datasets import data_identity, pin_data
from tokexp.sweep.schedule import check_grid, waves

log = logging.getLogger(__name__)

TRAINS = "trains"
_PROCESS_BYTES = 110 * 2**20  # a worker with its libraries


@dataclass(frozen=True)
class Forecast:
    trainings: int
    merges: str  # where they come from
    memory: int | None  # bytes at the peak; None if its data cannot be read here


def _training_data(settings: Settings) -> Corpus:
    return sources.load_split(settings.data, settings.seed).train


def forecast(plan: Plan, *, is_local: bool) -> list[Forecast]:
    """By job number."""
    grid = [point.settings for point in plan.points]
    check_grid(grid, plan.swept_keys)
    pins = pin_data(grid, [], must_exist=is_local)
    memory: dict[int, int] = {}
    for numbers in grouped(range(len(grid)), lambda number: (data_identity(grid[number]), grid[number].data.holdout)):
        first = grid[numbers[0]]
        try:
            corpus = _training_data(first)
            needs = domain_of(first.data).estimate_memory(corpus, [grid[number] for number in numbers])
            memory |= {number: _PROCESS_BYTES + need for number, need in zip(numbers, needs, strict=True)}
        except InputError as error:
            log.warning("The data of job %d cannot be read here: %s", numbers[0], error)

    found: dict[int, Forecast] = {}
    leaders: dict[Path | None, int] = {}
    for number in (number for wave in waves(plan, range(len(grid))) for number in wave):
        settings, identity = grid[number], data_identity(grid[number])
        merges = TRAINS
        if settings.cache and settings.repeats == 1 and not plan.job(Path(), number).must_train:
            plugins = plugins_of(settings) if identity in pins else {}
            cache = reuse.open_cache(settings, pins.get(identity, {"unread": identity}), plugins, enabled=True)
            with suppress(InputError):  # warned of above
                cache = reuse.knowing(cache, partial(_training_data, settings), settings)
            if reuse.has_merges(settings, cache):
                merges = "cached"
            elif (leader := leaders.setdefault(reuse.trained_entry(settings, cache).path, number)) != number:
                merges = f"from job {leader}"
        found[number] = Forecast(settings.repeats * (merges == TRAINS), merges, memory.get(number))
    return [found[number] for number in range(len(grid))]
