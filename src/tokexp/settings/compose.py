"""Settings from plain values, with errors that name the key and the fix."""

import functools
from collections.abc import Iterator, Mapping
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from tokexp.errors import InputError, suggest
from tokexp.resources import CONF
from tokexp.settings.run import Settings
from tokexp.settings.section import Section

GROUPS = ("data", "quantizer", "tokenizer", "encoder")


def schema_keys(section: type[Section] = Settings, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Every dotted key of the schema."""
    for name, field in section.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from schema_keys(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def unknown_key(key: str) -> str:
    keys = [name for name, field in schema_keys() if field.description] + list(GROUPS)
    same_leaf = [name for name in keys if name.rpartition(".")[2] == key.rpartition(".")[2]]
    siblings = [name for name in keys if "." in key and name.partition(".")[0] == key.partition(".")[0]]
    hint = f"Did you mean {' or '.join(same_leaf)}?" if same_leaf else suggest(key, siblings or keys)
    return f"There is no setting {key}. {hint}"


def group_options(group: str) -> list[str]:
    return sorted(path.stem for path in (CONF / group).glob("*.yaml"))


def parse_settings(values: Mapping[str, Any]) -> Settings:
    """Check a whole nested config."""
    try:
        return Settings.model_validate(values)
    except ValidationError as invalid:
        problems = {_key_of(error["loc"]): _explain(error) for error in reversed(invalid.errors())}
        raise InputError("\n".join(reversed(problems.values()))) from None


def make_settings(overrides: Mapping[str, Any]) -> Settings:
    """Settings without Hydra, from keys as on the command line: {"tokenizer": "byte", "tokenizer.pattern": None}."""
    choices = {"data": "demo", "quantizer": "delta", "encoder": "merges"}
    choices |= {group: overrides[group] for group in GROUPS if group in overrides}
    choices.setdefault("tokenizer", "byte" if choices["data"] in ("text", "demo_text") else "set_bpe")
    values: dict[str, Any] = {group: group_file(group, option) for group, option in choices.items()}
    for key, value in overrides.items():
        if key not in GROUPS:
            assign(values, key, value)
    return parse_settings(values)


def default_values() -> dict[str, Any]:
    """The schema's defaults, nested, before any group is chosen."""
    values: dict[str, Any] = {}
    for key, field in schema_keys():
        assign(values, key, field.get_default(call_default_factory=True))
    return values


def assign(values: dict[str, Any], key: str, value: Any) -> None:
    require_key(key)
    *parents, leaf = key.split(".")
    for parent in parents:
        values = values.setdefault(parent, {})
    values[leaf] = value


def require_key(key: str) -> None:
    if key not in _key_names():
        raise InputError(unknown_key(key))


@functools.cache
def _key_names() -> frozenset[str]:
    return frozenset(key for key, _ in schema_keys())


def group_file(group: str, option: str) -> dict[str, Any]:
    if option not in group_options(group):
        raise InputError(f"There is no {group}={option}. {suggest(str(option), group_options(group))}")
    values = yaml.safe_load((CONF / group / f"{option}.yaml").read_text(encoding="utf-8"))
    section: dict[str, Any] = values.get(group, values)  # a file of package _global_ nests it
    return section


def _key_of(location: tuple[int | str, ...]) -> str:
    """The dotted key, without the list indices and union members that pydantic appends to it."""
    key = ".".join(map(str, location))
    return next((name for name, _ in schema_keys() if key.startswith(f"{name}.")), key)


def _explain(error: Mapping[str, Any]) -> str:
    key = _key_of(error["loc"])
    if error["type"] == "extra_forbidden":
        return unknown_key(key)
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    if isinstance(error["input"], list) and not error["type"].startswith(("list", "too_")):
        return f"{key} takes one value, not the list {error['input']}. To sweep it, write a,b without brackets."
    if error["type"] == "list_type":
        return f"{key}={error['input']} must be a list. Write '{key}=[{error['input']}]'."
    return f"{key}={error['input']} is not possible: {error['msg'].replace('Input', 'it', 1)}."
