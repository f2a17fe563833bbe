"""The keys that name files. A stored config holds them absolute, so that it reruns from any working directory."""

import os
from collections.abc import Mapping
from pathlib import Path

from tokexp.settings.data import NamedPaths
from tokexp.settings.flat import amend, flatten
from tokexp.settings.run import Settings
from tokexp.settings.schema import keys_with
from tokexp.settings.section import Role

PathValue = NamedPaths | None


def path_keys() -> tuple[str, ...]:
    return keys_with(Role.PATH)


def relocate(settings: Settings, paths: Mapping[str, PathValue]) -> Settings:
    given = {key: value for key, value in paths.items() if value is not None}
    if not given:
        return settings
    checked = path_values(amend(settings, given, []))
    return amend(settings, {key: _absolute(key, checked[key]) for key in given}, [])


def path_values(settings: Settings) -> dict[str, PathValue]:
    values = flatten(settings)
    return {key: values[key] for key in path_keys()}


def path_entries(value: PathValue) -> list[str]:
    """Each file, folder or glob that a key names."""
    if isinstance(value, dict):
        return [entry for item in value.values() for entry in path_entries(item)]
    return [value] if isinstance(value, str) else value or []


def with_absolute_paths(settings: Settings) -> Settings:
    return relocate(settings, path_values(settings))


def _absolute(key: str, value: PathValue) -> object:
    if isinstance(value, dict):
        return {name: _absolute(key, item) for name, item in value.items()}
    if not isinstance(value, str):
        return [_absolute(key, item) for item in value or []]
    path = Path(os.path.expanduser(value))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    is_hub_name = key in keys_with(Role.NAME) and not os.path.exists(path)  # noqa: PTH110
    return value if not value or "://" in value or is_hub_name else str(path.absolute())
