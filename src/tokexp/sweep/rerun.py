"""The settings that repeat a stored run: the same data, wherever it is now."""

import itertools
from collections.abc import Mapping, Sequence

from tokexp.errors import InputError
from tokexp.pipeline.data import changed_keys, fingerprint
from tokexp.settings import Settings
from tokexp.settings.paths import PathValue, path_values, relocate
from tokexp.store.run import Run
from tokexp.sweep.schedule import data_identity

Places = Mapping[str, Sequence[PathValue]]


def settings_to_repeat(runs: Sequence[Run], places: Places, *, allow_changed_data: bool) -> list[Settings]:
    """`places` offers new values for the path keys; where there are several, each run takes the one with its data."""
    found: dict[str, dict[str, PathValue]] = {}
    for run in runs:
        if run.status == "finished" and (identity := data_identity(run.settings)) not in found:
            found[identity] = _locate(run, places, allow_changed_data)
    repeated = []
    for run in runs:
        settings = relocate(run.settings, found.get(data_identity(run.settings), {}))
        if settings.wandb.mode == "online":  # a folder from someone else must not upload to their project
            settings = settings.model_copy(update={"wandb": settings.wandb.model_copy(update={"mode": "offline"})})
        repeated.append(settings)
    return repeated


def _locate(run: Run, places: Places, allow_changed_data: bool) -> dict[str, PathValue]:
    stored = {key: value for key, value in path_values(run.settings).items() if value is not None}
    if unused := places.keys() - stored.keys():
        raise InputError(f"{run.folder} did not use {min(unused)}, so that cannot have moved. Leave it out.")
    options = {key: places.get(key, [value]) for key, value in stored.items()}
    readable, errors = [], []
    for combination in itertools.product(*options.values()):
        paths = dict(zip(options, combination, strict=True))
        try:
            changed = changed_keys(fingerprint(relocate(run.settings, paths)), run.data_fingerprint)
        except InputError as error:
            errors.append(error)
            continue
        if not changed:
            return paths
        readable.append((paths, changed))
    if not readable:
        raise InputError(f"{errors[0]}\nIf the data has moved, add its new place: tokexp rerun FOLDER data.path=...")
    paths, changed = readable[0]
    if not allow_changed_data or len(readable) > 1:
        raise InputError(
            f"The data changed: {changed[0]}={paths.get(changed[0])} is not what {run.folder} read. "
            "Point to the original with data.path=..., or add --allow-changed-data."
        )
    return paths
