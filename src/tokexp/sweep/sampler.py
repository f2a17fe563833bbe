"""Asking Optuna for the next trials.

No state of Optuna's is kept. Each batch comes from a new study that is told all earlier trials, with a seed of its own.
So the trials depend only on the seed and on the results, and never on where a sweep was killed or how it was launched.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from tokexp.errors import import_extra
from tokexp.store.plan import Dimension, Place, Search

_WORST = 1e30  # Optuna takes differences, so it must be finite
_GUIDED_TRIES = 20  # for a place that is new and possible. Then any such place will do
_TRIES = 2000
_DIGITS = 4


@dataclass(frozen=True)
class Outcome:
    losses: Sequence[float]  # for each objective; less is better
    excess: float = 0  # above 0 if it cannot win, and the more the further it is from that


def failure(objective_count: int) -> Outcome:
    """Optuna ignores a failed trial, and would go there again. So it is told as the worst of all."""
    return Outcome([math.inf] * objective_count, math.inf)


def ask(
    search: Search, outcomes: Sequence[Outcome], objective_count: int, is_possible: Callable[[Place], bool]
) -> list[Place]:
    """The next batch. No place is tried twice, so it is empty once the space is used up."""
    count = min(search.n_jobs, search.n_trials - len(search.trials))
    seed = int(np.random.SeedSequence([search.seed, len(search.trials)]).generate_state(1)[0])
    size, seen = math.prod(it.size for it in search.space.values()), list(search.trials)
    with _quiet_optuna() as optuna:
        space = {key: _distribution(optuna.distributions, dimension) for key, dimension in search.space.items()}
        guided, blind = (
            optuna.create_study(directions=["minimize"] * objective_count, sampler=sampler(seed=seed))
            for sampler in (optuna.samplers.TPESampler, optuna.samplers.RandomSampler)
        )
        for place, outcome in zip(search.trials, outcomes, strict=True):
            values, excess = [min(loss, _WORST) for loss in outcome.losses], min(outcome.excess, _WORST)
            told = {"params": place, "distributions": space, "values": values, "constraints": {"excess": excess}}
            guided.add_trial(optuna.trial.create_trial(**told))

        def new_place() -> Place | None:
            for attempt in range(_TRIES):
                if len(seen) >= size:
                    break
                # The trial stays open, also where it is passed over: Optuna then steers away from its place.
                asked = (guided if attempt < _GUIDED_TRIES else blind).ask(space).params
                place = {key: _rounded(asked[key], dimension) for key, dimension in search.space.items()}
                if place not in seen:
                    seen.append(place)
                    if is_possible(place):
                        return place
            return None

        batch: list[Place] = []
        while len(batch) < count and (place_found := new_place()) is not None:
            batch.append(place_found)
        return batch


@contextmanager
def _quiet_optuna() -> Iterator[ModuleType]:
    optuna = import_extra("optuna", "optuna", "hydra/sweeper=optuna")
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield optuna
    finally:
        optuna.logging.set_verbosity(verbosity)


def _distribution(kinds: ModuleType, dimension: Dimension) -> Any:
    if dimension.values is not None:
        if all(type(value) in (int, float) for value in dimension.values):  # neighbours give like results
            return kinds.IntDistribution(0, len(dimension.values) - 1)
        return kinds.CategoricalDistribution(range(len(dimension.values)))
    if dimension.is_integer:
        step = int(dimension.step or 1)
        return kinds.IntDistribution(int(dimension.low), int(dimension.high), log=dimension.is_log, step=step)
    return kinds.FloatDistribution(dimension.low, dimension.high, log=dimension.is_log, step=dimension.step)


def _rounded(value: float, dimension: Dimension) -> float:
    """To a number that a person can read and type."""
    if isinstance(value, int):
        return value
    width = dimension.high - dimension.low
    digits = 12 if dimension.step else _DIGITS  # it must stay on its step
    decimals = digits - 1 - math.floor(math.log10(min(width, abs(value) or width)))
    return min(max(round(value, decimals), dimension.low), dimension.high)
