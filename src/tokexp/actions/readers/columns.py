"""Which columns of a table hold the actions, and which tell episodes and steps apart."""

import re
import shlex
from collections.abc import Collection, Sequence

from tokexp.actions.options import ActionData
from tokexp.actions.readers.keys import ACTION_NAMES, NoSuchKey, listing
from tokexp.errors import InputError

_TIME = {"time", "times", "timestamp", "timestamps", "stamp", "datetime", "date"}
_SECONDS = {
    part + unit for part in ("", "m", "u", "n", "milli", "micro", "nano") for unit in ("sec", "secs", "seconds")
}
_CLOCK = _TIME | _SECONDS | {"t", "ts", "elapsed", "millis", "micros", "nanos"}
_STEP = {"frame", "step", "timestep", "tick", "sample", "row", "seq"}
_EPISODE = {"episode", "ep", "demo", "demonstration", "traj", "trajectory", "trial", "rollout"}
_NUMBERING = {"index", "idx", "id", "number", "num", "no", "nr", "count", "counter"}
_BOOKKEEPING = _CLOCK | _STEP | _EPISODE | _NUMBERING | {"task", "dt"}
_TIME_UNITS = {"ms", "us", "ns"}
_QUALIFIERS = _TIME_UNITS | {"s", "unix", "epoch", "utc", "wall", "sim", "header"}
_BOUNDS = {"end", "ends", "start", "starts", "len", "lens", "length", "lengths"}


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())


def is_bookkeeping(name: str) -> bool:
    """Time and indices. A name with any other word in it, such as index_finger, is not, unless it ends in a time."""
    words = [word for word in _words(name) if word not in _QUALIFIERS]
    if not name or re.fullmatch(r"unnamed: \d+|__index_level_\d+__", name.casefold()):  # pandas' index
        return True
    unnumbered = _words(re.sub(r"\d+", " ", " ".join(words)))  # time_1 and time2 are two clocks
    return bool(unnumbered) and (set(words) <= _BOOKKEEPING or unnumbered[-1] in _TIME)


def marks_episodes(name: str) -> bool:
    """Such as episode_index, traj_lengths or ends."""
    words = set(_words(name)) - _NUMBERING - {"ids", "indices"}
    return name in ("ends", "lengths") or (bool(words & _EPISODE) and words <= _EPISODE | _BOUNDS)


def is_step_order(name: str) -> bool:
    """Whether the column should rise through an episode."""
    words = set(_words(name)) - _QUALIFIERS - _NUMBERING
    return bool(words) and words <= _TIME | _STEP | {"t"}


def stem(name: str) -> str:
    """What the columns of one vector share: joint_* for joint_1 and joint_2, pose.* for pose.x and pose.y."""
    name = name.casefold()
    if re.search(r"\d", name):
        return re.sub(r"\d+", "*", name)
    if set(_words(name)[-1:]) & (_BOOKKEEPING | _TIME_UNITS):  # arm_index may be a finger or a counter: ask
        return name
    return re.sub(r"(?<=[._/ -])[^._/ -]+$", "*", name)


def find_column(name: str, columns: Collection[str], setting: str, place: str) -> str:
    matches = [name] if name in columns else [one for one in columns if _words(one) == _words(name)]
    if len(matches) != 1:
        raise NoSuchKey(f"{place} has no column {name}. Set {setting} from: {listing(columns)}.")
    return matches[0]


def episode_column(columns: Collection[str], data: ActionData, place: str) -> str | None:
    if data.episode_column is not None:
        return find_column(data.episode_column, columns, "data.episode_column", place)
    found = [name for name in columns if (words := set(_words(name)) - _NUMBERING) and words <= _EPISODE]
    if len(found) > 1:
        raise InputError(f"{place} has several episode columns. Set data.episode_column to one of: {listing(found)}.")
    return found[0] if found else None


def named_columns(columns: Collection[str], data: ActionData, place: str) -> list[str] | None:
    """The action columns, where the settings or the name `action` tell them."""
    if data.columns is not None:
        chosen = [find_column(name, columns, "data.columns", place) for name in data.columns]
        if not chosen or len(set(chosen)) < len(chosen):
            raise InputError(f"data.columns must name at least one column, and each once, from: {listing(columns)}.")
        return chosen
    if (key := data.one_key) is not None:
        return _numbered_columns(key, columns) or [find_column(key, columns, "data.key or data.columns", place)]
    found = [name for name in columns if name.casefold() in ACTION_NAMES]
    return found if len(found) == 1 else None


def _numbered_columns(key: str, columns: Collection[str]) -> list[str]:
    """state stands for state_0, state_1 and so on, if no column has that very name."""
    if any(_words(name) == _words(key) for name in columns):
        return []
    found = [name for name in columns if re.fullmatch(rf"{re.escape(key)}[\W_]?\d+\]?", name, re.IGNORECASE)]
    return sorted(found, key=_numbers_in)


def columns_of_one_stem(columns: Sequence[str], numeric: Collection[str], place: str) -> list[str]:
    """All numeric columns, if they share a stem, by their numbers. One with the stem that holds text is a fault."""
    groups: dict[str, list[str]] = {}
    for name in columns:
        groups.setdefault(stem(name), []).append(name)
    choices = [group for group in groups.values() if any(name in numeric for name in group)]
    if len(choices) == 1:
        return sorted(choices[0], key=_numbers_in)
    if not choices:
        raise InputError(
            f"{place} has no numeric column but time and indices (others: {listing(columns)}). "
            "Write the actions as plain numbers, or name their columns in data.columns."
        )
    alone = [group[0] for group in choices if len(group) == 1]
    offers = [group for group in choices if len(group) > 1] + [alone] * bool(alone)
    raise InputError(
        f"{place} leaves a choice of columns. Name those that hold the actions, from:\n"
        + "\n".join(f"  {columns_override(group)}" for group in offers[:12])
    )


def _numbers_in(name: str) -> list[int]:
    return [int(digits[:18]) for digits in re.findall(r"\d+", name)]


def columns_override(names: Sequence[str]) -> str:
    """As it is typed in a shell."""
    quoted = [name if re.fullmatch(r"[A-Za-z_][\w./-]*", name, re.ASCII) else f'"{name}"' for name in names]
    return shlex.quote(f"data.columns=[{','.join(quoted)}]")
