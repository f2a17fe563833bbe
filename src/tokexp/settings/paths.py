"""The keys that name files. A stored config holds them absolute, so that it reruns from any working directory."""

from collections.abc import Mapping
from pathlib import Path

from tokexp.settings.run import Settings

PATH_KEYS = ("data.path", "data.test_path", "tokenizer.path")
PathValue = str | list[str] | None


def absolute(key: str, value: PathValue) -> PathValue:
    if isinstance(value, list):
        return [_absolute(key, item) for item in value]
    return None if value is None else _absolute(key, value)


def relocate(settings: Settings, paths: Mapping[str, PathValue]) -> Settings:
    for key, value in paths.items():
        group, leaf = key.split(".")
        section = getattr(settings, group).model_copy(update={leaf: absolute(key, value)})
        settings = settings.model_copy(update={group: section})
    return settings


def path_values(settings: Settings) -> dict[str, PathValue]:
    return dict(zip(PATH_KEYS, [settings.data.path, settings.data.test_path, settings.tokenizer.path], strict=True))


def with_absolute_paths(settings: Settings) -> Settings:
    return relocate(settings, path_values(settings))


def _absolute(key: str, value: str) -> str:
    path = Path(value).expanduser()
    is_hub_name = key == "tokenizer.path" and not path.exists()
    return value if "://" in value or is_hub_name else str(path.absolute())
