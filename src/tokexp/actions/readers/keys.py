"""Which arrays of a file hold the actions."""

import re
import shlex
from collections.abc import Collection, Sequence

from tokexp.errors import InputError, suggest

ACTION_NAMES = ("action", "actions")
# Words of arrays that tell of the actions, or repeat them.
_ABOUT = {"mask", "masks", "pad", "valid", "log", "mean", "std", "min", "max", "dim", "names", "type", "space"}
_ABOUT |= {"prev", "previous", "last", "next", "index", "timestamp", "timestamps", "time"}
_ABOUT |= {"probs", "prob", "probas", "dist", "logits", "stats", "scale", "rate", "noise", "low", "high"}


class NoSuchKey(InputError):
    """A file has no array or column of the name that was asked for."""


def listing(names: Collection[str], most: int = 40) -> str:
    shown = ", ".join(name[:80] for name in list(names)[:most])
    return (shown or "nothing") if len(names) <= most else f"{shown} and {len(names) - most} more"


def words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def list_override(setting: str, names: Sequence[str]) -> str:
    """As it is typed in a shell."""
    quoted = [name if re.fullmatch(r"[A-Za-z_][\w./*-]*", name, re.ASCII) else f'"{name}"' for name in names]
    return shlex.quote(f"{setting}=[{','.join(quoted)}]")


def choose_keys(keys: Collection[str], wanted: str | None, place: object) -> list[str]:
    """The key that is or ends in `wanted`, or all in a group of that name.

    By default the name is action or actions, or else there must be only one key.
    """
    if wanted is not None and wanted.strip("/") in keys:
        return [wanted.strip("/")]
    endings = tuple(_as_path(name) for name in (ACTION_NAMES if wanted is None else [wanted]))
    matches = {key: [key] for key in keys if _as_path(key).endswith(endings)}
    for key in [] if matches else keys:
        groups = (key[: cut.start()] for cut in re.finditer(r"[/.]", key))
        if group := next((group for group in groups if _as_path(group).endswith(endings)), None):
            matches.setdefault(group, []).append(key)
    if wanted is None and not matches and len(keys) == 1:
        return list(keys)
    # A top-level `action` wins over `observations/action`, and `obs/state` over `next_obs/state`.
    rank = {name: (name.count("/"), name.count("."), "next" in words(name)) for name in matches}
    best = [name for name in matches if rank[name] == min(rank.values())]
    if len(best) == 1:
        return matches[best[0]]
    if not keys:
        raise InputError(f"{place} holds no array of actions. Write them as [steps, dimensions], named actions.")
    problem = "several arrays that could be meant" if best else f"no array named {wanted or 'action(s)'}"
    raise (InputError if best else NoSuchKey)(
        f"{place} has {problem}. Set data.key to one of: {listing(best or keys)}."
    )


def _as_path(key: str) -> str:
    return "/" + key.strip("/").casefold().replace(".", "/")


def notes_on_choice(chosen: Sequence[str], keys: Collection[str], are_parts: bool) -> list[str]:
    """What a user who named no key should know."""
    others = [key for key in keys if key not in chosen and set(words(key)) & set(ACTION_NAMES)]
    if others := [key for key in others if not set(words(key)) & _ABOUT]:
        return [
            f"also has {listing(others, 10)}, which is not read. Take all with "
            f"{list_override('data.key', [*chosen, *others[:10]])}, or name fewer."
        ]
    if are_parts:
        return [f"has its actions in parts, which are joined as by {list_override('data.key', chosen)}."]
    return []


def require_split(wanted: str, splits: Collection[str], place: object) -> str:
    if wanted not in splits:
        hint = suggest(wanted, splits) if splits else "It defines none: leave out data.split."
        raise InputError(f"data.split={wanted} is no split of {place}. {hint}")
    return wanted
