"""The settings of one job from plain values, and the plan of a sweep, for the Python API."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from tokexp.compose.composer import private_composer
from tokexp.compose.grid import expand, job_values, settings_from
from tokexp.compose.hydra_options import output_folder, read_launcher, require_supported, select
from tokexp.compose.overrides import Axis, Overrides, resolve
from tokexp.errors import InputError
from tokexp.settings import Settings
from tokexp.settings.groups import GROUPS
from tokexp.settings.schema import dotted
from tokexp.store.plan import Plan
from tokexp.sweep.launchers import Launcher

Choices = tuple[tuple[str, str], ...]


def make_settings(overrides: Mapping[str, Any], config_dir: str | None = None) -> Settings:
    """From keys as on the command line: {"experiment": "compact", "data.chunk": 50}. No value is interpolated."""
    groups = [*GROUPS, "experiment", *(path.name for path in Path(config_dir or "").glob("*/") if config_dir)]
    choices = tuple((key, str(value)) for key, value in overrides.items() if key in groups and value is not None)
    plain = {key: value for key, value in overrides.items() if key not in groups}
    # A user's files may change between two calls, as in a notebook.
    may_change = config_dir is not None or "experiment" in dict(choices)
    base, swept = _compose(choices, config_dir) if may_change else _compose_shipped(choices)
    if open_axes := [key for key in swept if key not in overrides]:
        raise InputError(f"This experiment sweeps {' and '.join(open_axes)}. Give one value for each.")
    return settings_from(base, plain, plain)


def make_sweep(lines: Sequence[str], folder: Path | None, config_dir: str | None) -> tuple[Path, Plan, Launcher]:
    with private_composer(config_dir) as composer:
        grid = expand(composer, composer.parse(lines), multirun=True)
        require_supported(grid.config)
        if select(grid.config, "hydra.job.env_set"):
            raise InputError("hydra.job.env_set would change the caller's environment. Set os.environ instead.")
        folder = folder or output_folder(grid.config, is_sweep=True)
        launcher = read_launcher(grid.config, folder)
        return folder, grid.plan(launcher.name), launcher


def choice_values(group: str, choice: str, config_dir: str | None = None) -> dict[str, Any]:
    """What choosing a member of a group sets, by dotted key."""
    with private_composer(config_dir) as composer:
        return dict(dotted(resolve(composer.file_of(group, choice))))


def _compose(choices: Choices, config_dir: str | None = None) -> tuple[dict[str, Any], list[str]]:
    """The values, and the keys that they sweep."""
    with private_composer(config_dir) as composer:
        composer.check(Overrides({key: Axis([choice], f"{key}={choice}") for key, choice in choices}))
        config = composer.compose([f"{key}={choice}" for key, choice in choices])
        return job_values(config), list(config.hydra.sweeper.get("params") or {})


_compose_shipped = functools.cache(_compose)
