"""Which columns of a table hold the actions, and which tell episodes and steps apart."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from tokexp.actions.options import ActionData
from tokexp.actions.readers.episode_ends import UNMARKED
from tokexp.actions.readers.keys import ACTION_NAMES, NoSuchKey, list_override, listing, notes_on_choice
from tokexp.actions.readers.keys import words as _words
from tokexp.actions.readers.mark_names import EPISODE, NUMBERING, STEP, counts_steps, flag_side
from tokexp.errors import InputError

_TIME = {"time", "times", "timestamp", "timestamps", "stamp", "datetime", "date"}
_SECONDS = {
    part + unit for part in ("", "m", "u", "n", "milli", "micro", "nano") for unit in ("sec", "secs", "seconds")
}
_CLOCK = _TIME | _SECONDS | {"t", "ts", "elapsed", "millis", "micros", "nanos"}
_BOOKKEEPING = _CLOCK | STEP | EPISODE | NUMBERING | {"task", "dt"}
_TIME_UNITS = {"ms", "us", "ns"}
_QUALIFIERS = _TIME_UNITS | {"s", "unix", "epoch", "utc", "wall", "sim", "header"}
_MOST_OFFERS = 12


@dataclass(frozen=True)
class Marks:
    """The columns that tell episodes apart."""

    episode: str | None = None  # each row's episode
    others: tuple[str, ...] = ()  # without that: flags, or a counter that starts again

    @property
    def names(self) -> tuple[str, ...]:
        return self.others if self.episode is None else (self.episode,)


def is_bookkeeping(name: str) -> bool:
    """Time and indices. A name with any other word in it, such as index_finger, is not, unless it ends in a time."""
    words = [word for word in _words(name) if word not in _QUALIFIERS]
    if not name or re.fullmatch(r"unnamed: \d+|__index_level_\d+__", name.casefold()):  # pandas' index
        return True
    unnumbered = _words(re.sub(r"\d+", " ", " ".join(words)))  # time_1 and time2 are two clocks
    return bool(unnumbered) and (set(words) <= _BOOKKEEPING or unnumbered[-1] in _TIME)


def is_step_order(name: str) -> bool:
    """Whether the column should rise through an episode."""
    words = set(_words(name)) - _QUALIFIERS - NUMBERING
    return bool(words) and words <= _TIME | STEP | {"t"}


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


def find_marks(columns: Collection[str], data: ActionData, place: str) -> Marks:
    if data.episode_column == UNMARKED and UNMARKED not in columns:
        return Marks()
    if data.episode_column is not None:
        name = find_column(data.episode_column, columns, "data.episode_column", place)
        return Marks(others=(name,)) if flag_side(name) or counts_steps(name) else Marks(name)
    found = [name for name in columns if (words := set(_words(name)) - NUMBERING) and words <= EPISODE]
    if len(found) > 1:
        raise InputError(f"{place} has several episode columns. Set data.episode_column to one of: {listing(found)}.")
    others = tuple(filter(flag_side, columns)) or tuple(filter(counts_steps, columns))
    return Marks(found[0]) if found else Marks(others=others)


def candidates(columns: Collection[str], marks: Marks) -> list[str]:
    """Those that could hold actions."""
    return [name for name in columns if name not in marks.names and not is_bookkeeping(name) and not flag_side(name)]


def named_columns(columns: Collection[str], data: ActionData, place: str) -> list[str] | None:
    """The action columns, where the settings or the name `action` tell them."""
    if data.columns is not None:
        chosen = [find_column(name, columns, "data.columns", place) for name in data.columns]
        if not chosen or len(set(chosen)) < len(chosen):
            raise InputError(f"data.columns must name at least one column, and each once, from: {listing(columns)}.")
        return chosen
    if (key := data.one_key) is not None:
        parts = _numbered_columns(key, columns) or parts_of(key, columns)
        return parts or [find_column(key, columns, "data.key or data.columns", place)]
    found = [name for name in columns if name.casefold() in ACTION_NAMES]
    if found:
        return found if len(found) == 1 else None
    return [part for name in ACTION_NAMES for part in parts_of(name, columns) if not is_bookkeeping(part)] or None


def parts_of(key: str, columns: Collection[str]) -> list[str]:
    """action stands for action.arm and action.gripper, if no column has that very name."""
    if whole := [name for name in columns if _words(name) == _words(key)]:
        return [key] if key in whole else []
    found = [name for name in columns if name.casefold().startswith((f"{key.casefold()}.", f"{key.casefold()}/"))]
    return sorted(found, key=_numbers_in) if len(set(map(stem, found))) == 1 else found


def notes_on_columns(chosen: Sequence[str], columns: Collection[str], data: ActionData) -> list[str]:
    are_parts = len(set(map(stem, chosen))) > 1
    return [] if data.key or data.columns else notes_on_choice(chosen, columns, are_parts)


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
    every = [name for name in columns if name in numeric]
    alone = [group[0] for group in choices if len(group) == 1]
    by_ending: dict[str, list[str]] = {}  # as in elbow.pos, wrist.pos, elbow.vel, wrist.vel
    for name in every:
        by_ending.setdefault("".join(_words(name)[-1:]), []).append(name)
    stems = [group for group in choices if len(group) > 1] + [alone] * bool(alone)
    endings = [group for ending, group in by_ending.items() if len(group) > 2 and ending.isalpha()]
    offers = list(dict.fromkeys(map(tuple, [*endings, *stems])))[: _MOST_OFFERS - 1]
    offers += [tuple(every)] * (tuple(every) not in offers)
    raise InputError(
        f"{place} leaves a choice of columns. Name those that hold the actions, from:\n"
        + "\n".join(f"  {columns_override(group)}" for group in offers)
    )


def _numbers_in(name: str) -> list[int]:
    return [int(digits[:18]) for digits in re.findall(r"\d+", name)]


def columns_override(names: Sequence[str]) -> str:
    return list_override("data.columns", names)
