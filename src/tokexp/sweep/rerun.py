"""The settings that repeat stored runs."""

from collections.abc import Sequence

from tokexp.settings import Settings
from tokexp.settings.flat import amend
from tokexp.settings.paths import PathValue, relocate
from tokexp.store.run import Run
from tokexp.sweep.datasets import Places, data_identity, locate


def settings_to_repeat(runs: Sequence[Run], places: Places, *, allow_changed_data: bool) -> list[Settings]:
    found: dict[str, dict[str, PathValue]] = {}
    for run in (run for run in runs if run.status == "finished"):
        _ = run.metrics, run.merges, run.extraction  # damage is reported before the work, not after it
        run.require_plugins()
        if (identity := data_identity(run.settings)) not in found:
            found[identity] = locate(run, places, allow_changed_data=allow_changed_data)
    moved = [relocate(run.settings, found.get(data_identity(run.settings), {})) for run in runs]
    # A folder from someone else must not upload to their project.
    return [amend(one, {"wandb.mode": "offline"}, []) if one.wandb.mode == "online" else one for one in moved]
