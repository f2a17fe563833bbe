"""Settings as the dotted keys of the command line, where a group's key holds its choice: tokenizer=byte."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any

from tokexp.settings.compose import (
    GROUPS,
    assign,
    default_values,
    group_file,
    group_options,
    parse_settings,
    schema_keys,
)
from tokexp.settings.run import Settings


def flatten(settings: Settings) -> dict[str, Any]:
    """The groups' choices and every key that users set."""
    values = {group: getattr(settings, group).name for group in GROUPS}
    return values | {key: functools.reduce(getattr, key.split("."), settings) for key in _user_keys()}


def changed_from_defaults(settings: Settings) -> list[str]:
    """The groups, and the keys whose values do not follow from the groups' choices."""
    values = flatten(settings)
    defaults = _defaults(tuple(values[group] for group in GROUPS)) | {"lookahead": settings.tokenizer.default_lookahead}
    return [key for key, value in values.items() if key in GROUPS or value != defaults[key]]


def amend(settings: Settings, changes: Mapping[str, Any], kept_keys: Iterable[str]) -> Settings:
    """Apply `changes`. A change of group brings that group's defaults, except in `kept_keys`."""
    values, flat = settings.model_dump(), flatten(settings)
    for group in GROUPS:
        if changes.get(group, flat[group]) != flat[group]:
            values[group] = group_file(group, changes[group])
            if group == "tokenizer":
                values["lookahead"] = None
    for key, value in ({key: flat[key] for key in kept_keys if key in flat} | dict(changes)).items():
        if key not in GROUPS:
            assign(values, key, value)
    return parse_settings(values)


@functools.cache
def _user_keys() -> list[str]:
    return [key for key, field in schema_keys() if field.description]


@functools.cache
def _defaults(choices: tuple[str, ...]) -> dict[str, Any]:
    values = default_values()
    for group, option in zip(GROUPS, choices, strict=True):
        if option in group_options(group):
            values[group] |= group_file(group, option)
    return {key: functools.reduce(dict.__getitem__, key.split("."), values) for key in _user_keys()}
