"""Which array of a file holds the actions."""

from collections.abc import Collection

from tokexp.errors import InputError

ACTION_NAMES = ("action", "actions")


class NoSuchKey(InputError):
    """A file has no array or column of the name that was asked for."""


def listing(names: Collection[str], most: int = 40) -> str:
    shown = ", ".join(name[:80] for name in list(names)[:most])
    return (shown or "nothing") if len(names) <= most else f"{shown} and {len(names) - most} more"


def choose_key(keys: Collection[str], wanted: str | None, place: object) -> str:
    """The key that is or ends in `wanted`. By default the one named action or actions, or else the only one."""
    if wanted is not None and wanted.strip("/") in keys:
        return wanted.strip("/")
    endings = tuple(f"/{name.strip('/').casefold()}" for name in (ACTION_NAMES if wanted is None else [wanted]))
    matches = [key for key in keys if f"/{key.casefold()}".endswith(endings)]
    if wanted is None and not matches and len(keys) == 1:
        matches = list(keys)
    # A top-level `action` wins over, say, `observations/action`.
    depth = min((key.count("/") for key in matches), default=0)
    matches = [key for key in matches if key.count("/") == depth]
    if len(matches) == 1:
        return matches[0]
    if not keys:
        raise InputError(f"{place} holds no array of actions. Write them as [steps, dimensions], named actions.")
    problem = "several arrays that could be the actions" if matches else f"no array named {wanted or 'action(s)'}"
    error = InputError if matches else NoSuchKey
    raise error(f"{place} has {problem}. Set data.key to one of: {listing(matches or keys)}.")
