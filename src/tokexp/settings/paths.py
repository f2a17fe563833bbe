"""The keys that name files. A stored config holds them absolute, so that it reruns from any working directory."""

import os
from collections.abc import Mapping
from pathlib import Path

from tokexp.settings.flat import amend
from tokexp.settings.run import Settings

PATH_KEYS = ("data.path", "data.test_path", "tokenizer.path")
PathValue = str | list[str] | None


def relocate(settings: Settings, paths: Mapping[str, PathValue]) -> Settings:
    given = {key: value for key, value in paths.items() if value is not None}
    if not given:
        return settings
    checked = path_values(amend(settings, given, []))
    return amend(settings, {key: _absolute(key, checked[key]) for key in given}, [])


def path_values(settings: Settings) -> dict[str, PathValue]:
    return dict(zip(PATH_KEYS, [settings.data.path, settings.data.test_path, settings.tokenizer.path], strict=True))


def with_absolute_paths(settings: Settings) -> Settings:
    return relocate(settings, path_values(settings))


def _absolute(key: str, value: PathValue) -> object:
    if not isinstance(value, str):
        return [_absolute(key, item) for item in value or []]
    path = Path(os.path.expanduser(value))  # noqa: PTH111 (Path.expanduser raises for an unknown user)
    is_hub_name = key == "tokenizer.path" and not os.path.exists(path)  # noqa: PTH110
    return value if not value or "://" in value or is_hub_name else str(path.absolute())
