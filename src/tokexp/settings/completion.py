"""Checking the keys that components bring, and filling in their defaults."""

from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ValidationError

from tokexp import registry
from tokexp.settings.section import Options

if TYPE_CHECKING:
    from tokexp.settings.run import Settings


class InvalidOptions(ValueError):
    def __init__(self, group: str, invalid: ValidationError) -> None:
        super().__init__(f"{group}: {invalid}")
        self.group, self.invalid = group, invalid


def complete(settings: "Settings") -> None:
    """In place, while `settings` is validated. Each key is checked by the first component that declares it.

    Those in use come first. The keys of an unused plug-in are kept only where they were changed, so that installing
    one alters no stored config and no cache key.
    """
    settings.data._is_measured = bool(settings.measures)
    try:
        used = settings.components
    except ValidationError:  # in options that say what else is used: the loop below names the key
        used = []
    claimed: set[tuple[str, str]] = set()
    kinds: dict[type[Options], bool] = {}
    for entry in [*used, *registry.entries()]:
        for kind in entry.options:
            kinds.setdefault(kind, entry in used or not entry.package.is_plugin)
    for kind, is_stored in kinds.items():
        held = _held(settings, kind.group)
        section = getattr(settings, kind.group)
        fixed = type(section).model_fields if isinstance(section, BaseModel) else {}
        own = [name for name in kind.model_fields if name not in fixed and (kind.group, name) not in claimed]
        claimed.update((kind.group, name) for name in own)
        given = {name: value for name, value in dict(section).items() if name in own or name in fixed}
        try:
            options = kind.model_validate(dict(section) if any(kind in one.options for one in used) else given)
        except ValidationError as invalid:
            raise InvalidOptions(kind.group, invalid) from None
        held.update(options.model_dump(include=set(own)))
        if not is_stored:
            for name in own:
                if getattr(options, name) == kind.model_fields[name].get_default(call_default_factory=True):
                    del held[name]
    extra = settings.model_extra or {}
    for group in [group for group, values in extra.items() if values == {}]:
        del extra[group]


def _held(settings: "Settings", group: str) -> dict[str, Any]:
    """The values that components have in a group, as the settings hold them."""
    section = getattr(settings, group, {})
    extra = (section if isinstance(section, Options) else settings).model_extra
    assert extra is not None
    if isinstance(section, Options):
        return extra
    if not isinstance(section, dict):
        raise ValueError(f"{group} is a group of keys, and takes no value. Set {group}.<key>.")
    extra[group] = held = dict(section)  # the caller's stays as it is
    return held
