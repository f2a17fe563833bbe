"""Going on with a stored sweep. New grid points come from its stored settings, so nothing in it is ever resolved."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tokexp.errors import InputError
from tokexp.pipeline.data import changed_keys, fingerprint
from tokexp.settings.flat import amend, flatten
from tokexp.settings.paths import with_absolute_paths
from tokexp.store import attempt, layout
from tokexp.store.plan import GridPoint, Plan, require_job_count
from tokexp.store.study import sweep_runs
from tokexp.sweep.driver import complete_sweep
from tokexp.sweep.isolation import Worker
from tokexp.sweep.launchers import Launcher
from tokexp.sweep.schedule import check_grid, data_identity, require_some_data


def resume_sweep(folder: Path, axes: Mapping[str, Sequence[Any]], launcher: Launcher, worker: Worker) -> None:
    Plan.load(folder)  # before the lock, which would create a mistyped folder
    with attempt.exclusive(folder, layout.OWNER_LOCK):
        stored = Plan.load(folder)
        plan = extend(stored, axes)
        added = [point.settings for point in plan.points[len(stored.points) :]]
        check_grid([point.settings for point in plan.points], plan.swept_keys if added else [])
        if launcher.name != "submitit_slurm" and added:
            require_some_data(added)
        _require_unchanged_data(folder, plan)
        if added:
            plan.save(folder)
        complete_sweep(folder, plan, launcher, worker)


def extend(plan: Plan, axes: Mapping[str, Sequence[Any]]) -> Plan:
    """Each stored point again with each combination of the new values, unless the sweep already has that."""
    if not axes:
        return plan
    require_job_count(math.prod(map(len, axes.values())))
    points = {point.settings.model_dump_json(): point for point in plan.points}
    known = len(points)
    for combination in itertools.product(*axes.values()):
        changes = dict(zip(axes, combination, strict=True))
        for point in plan.points:
            settings = with_absolute_paths(amend(point.settings, changes, point.chosen_keys))
            chosen = sorted({*point.chosen_keys, *changes})
            points.setdefault(settings.model_dump_json(), GridPoint(settings=settings, chosen_keys=chosen))
        require_job_count(len(points))
    extended = plan.points + list(points.values())[known:]
    values = [flatten(point.settings) for point in extended]
    swept = [key for key in axes if key not in plan.swept_keys and len({repr(one.get(key)) for one in values}) > 1]
    return plan.model_copy(update={"points": extended, "swept_keys": plan.swept_keys + swept})


def _require_unchanged_data(folder: Path, plan: Plan) -> None:
    """Jobs on changed data could not be compared with the finished ones."""
    runs = sweep_runs(folder)
    finished = {data_identity(run.settings): run for run in runs if run.status == "finished"}
    waiting = {
        data_identity(point.settings)
        for number, point in enumerate(plan.points)
        if number >= len(runs) or runs[number].status != "finished"
    }
    for run in (finished[identity] for identity in finished.keys() & waiting):
        if changed := changed_keys(fingerprint(run.settings), run.data_fingerprint):
            raise InputError(
                f"The files at {' and '.join(changed)} changed after {run.folder} finished. "
                "Restore them, or start a new sweep."
            )
