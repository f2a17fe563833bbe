"""From overrides to the checked settings of every job."""

import copy
import itertools
import math
from dataclasses import dataclass
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from tokexp.cli.composer import Composer
from tokexp.cli.overrides import TEXT_KEYS, Axis, Overrides, resolve
from tokexp.errors import InputError
from tokexp.settings import parse_settings
from tokexp.settings.compose import GROUPS, assign, group_options
from tokexp.settings.flat import changed_from_defaults, flatten
from tokexp.settings.paths import with_absolute_paths
from tokexp.store.plan import GridPoint, require_job_count


@dataclass(frozen=True)
class Grid:
    config: DictConfig  # Hydra's own keys are read from this
    is_sweep: bool
    swept_keys: list[str]
    points: list[GridPoint]


def expand(composer: Composer, overrides: Overrides, *, multirun: bool) -> Grid:
    """Hydra composes once for each choice of groups. Plain values are set directly, which is far quicker."""
    configs: dict[tuple[str, ...], DictConfig] = {}

    def compose(axes: dict[str, Axis], point: dict[str, Any]) -> DictConfig:
        groups = [f"{key}={value}" for key, value in point.items() if composer.is_group(key)]
        # Hydra gets the fixed values too, for folder names such as ${vocab_size}.
        fixed = [axis.line for key, axis in axes.items() if _is_plain_and_fixed(key, axis, composer)]
        lines = (*overrides.for_hydra, *groups, *(line.lstrip("+") for line in fixed))
        if lines not in configs:
            configs[lines] = composer.compose(lines)
        return configs[lines]

    experiments = overrides.axes.get("experiment")
    studies = []
    for choice in [{"experiment": name} for name in experiments.values] if experiments else [{}]:
        first_point = {key: axis.values[0] for key, axis in overrides.axes.items()} | choice
        config = compose(overrides.axes, first_point)
        preset: Any = OmegaConf.to_container(config.hydra.sweeper).get("params") or {}  # type: ignore[union-attr]
        swept_by_preset = composer.parse([f"{key}={value}" for key, value in preset.items()])
        if swept_by_preset.for_hydra:
            raise InputError(f"{swept_by_preset.for_hydra[0]} cannot be swept. Move it out of hydra.sweeper.params.")
        axes = swept_by_preset.axes | overrides.axes
        multirun = multirun or bool(preset) or config.hydra.mode == RunMode.MULTIRUN
        studies.append((axes, {key: axis.values for key, axis in axes.items()} | {k: [v] for k, v in choice.items()}))
    swept = {key: axis for axes, _ in studies for key, axis in axes.items() if len(axis.values) > 1}
    if swept and not multirun:
        key, axis = next(iter(swept.items()))
        raise InputError(f"{axis.line} is a sweep: add -m. For one list write '{key}=[a,b]'; quote a comma in a text.")
    require_job_count(sum(math.prod(map(len, values.values())) for _, values in studies))

    points = []
    for axes, values in studies:
        bases: dict[int, dict[str, Any]] = {}
        for combination in itertools.product(*values.values()):
            point = dict(zip(values, combination, strict=True))
            config = compose(axes, point)
            if id(config) not in bases:
                HydraConfig.instance().set_config(config)  # for ${hydra:...}
                bases[id(config)] = _job_values(config)
            points.append(
                _grid_point(bases[id(config)], axes, {k: v for k, v in point.items() if not composer.is_group(k)})
            )
    return Grid(next(iter(configs.values())), multirun, _visible_keys(list(swept), points), points)


def _is_plain_and_fixed(key: str, axis: Axis, composer: Composer) -> bool:
    return len(axis.values) == 1 and not axis.is_literal and not composer.is_group(key)


def _job_values(config: DictConfig) -> dict[str, Any]:
    values: Any = OmegaConf.to_container(config)
    del values["hydra"]
    for key in values:
        if "." in str(key):
            raise InputError(f"In YAML, {key} must be nested: {str(key).replace('.', ': {', 1)}: ...}}")
    for group in GROUPS:
        section, chosen = values.get(group), config.hydra.runtime.choices.get(group)
        named = section.get("name") if isinstance(section, dict) else section
        if chosen in group_options(group) and (named != chosen or not isinstance(section, dict)):
            raise InputError(f"To choose {group}={named} in YAML, write: defaults: [override /{group}: {named}]")
    return dict(values)


def _grid_point(base: dict[str, Any], axes: dict[str, Axis], point: dict[str, Any]) -> GridPoint:
    values = copy.deepcopy(base)
    for key, value in point.items():
        assign(values, key, value)
    literals = {key: value for key, value in point.items() if axes[key].is_literal}
    for key in TEXT_KEYS:
        group, leaf = key.split(".")
        if isinstance(values.get(group), dict) and leaf in values[group]:
            literals[key] = values[group][leaf]
    for key in literals:
        assign(values, key, None)
    values = resolve(values)
    for key, value in literals.items():
        assign(values, key, value)
    settings = with_absolute_paths(parse_settings(values))
    return GridPoint(settings=settings, chosen_keys=sorted({*point, *changed_from_defaults(settings)}))


def _visible_keys(swept: list[str], points: list[GridPoint]) -> list[str]:
    """A sweep over experiments, or over a user's own group, shows as the settings in which its jobs differ."""
    flat = [flatten(point.settings) for point in points]
    visible = [key for key in swept if key in flat[0]]
    if len(visible) < len(swept):
        chosen = {key for point in points for key in point.chosen_keys}
        visible += [k for k in flat[0] if k in chosen and k not in visible and len({repr(f[k]) for f in flat}) > 1]
    return visible
