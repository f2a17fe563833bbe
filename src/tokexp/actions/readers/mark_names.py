"""What the name of an array or a column says of episodes."""

import functools
from typing import Literal

from tokexp.actions.readers.keys import words

EPISODE = {"episode", "ep", "demo", "demonstration", "traj", "trajectory", "trial", "rollout"}
NUMBERING = {"index", "idx", "id", "number", "num", "no", "nr", "count", "counter"}
STEP = {"frame", "step", "timestep", "tick", "sample", "row", "seq"}

# What is fetched of a Zarr store on the Hub, beside the values. Each stands for any name that ends in it.
USUAL_MARKS = (
    *("ends", "starts", "lengths", "episode_index", "episode_id", "is_first", "is_last", "done", "dones"),
    *("terminal", "terminals", "terminated", "terminations", "truncated", "truncations", "timeouts"),
)

Side = Literal["first", "last", "going", "either"]  # going is set at every step but the last
Bound = Literal["start", "end", "length", "either"]

_PLURALS = {"indice": "index", "boundarie": "boundary", "trajectorie": "trajectory"}
_FILLERS = {"next", "env", "flag", "float", "bool", "of", "limit"}
_SIDES: dict[str, Side] = {
    **dict.fromkeys(["done", "terminal", "terminated", "termination", "truncated", "truncation", "timeout"], "last"),
    **dict.fromkeys(["notdone", "nonterminal", "notterminal"], "going"),
    "timetruncated": "last",  # Gym's TimeLimit.truncated
    "first": "first",
    "steptype": "first",  # dm_env's, which is 0 at the first step
    "reset": "either",
}
# These are common words, and count only after `is` or beside a word for an episode.
_PLAIN_SIDES: dict[str, Side] = {
    **dict.fromkeys(["start", "begin", "init", "new"], "first"),
    **dict.fromkeys(["last", "end", "over", "finished"], "last"),
    **dict.fromkeys(["boundary", "break", "change", "marker", "mark"], "either"),
}
_BOUNDS: dict[str, Bound] = {
    **dict.fromkeys(["start", "begin", "from"], "start"),
    **dict.fromkeys(["end", "to"], "end"),
    **dict.fromkeys(["len", "length", "size"], "length"),
    **dict.fromkeys(["boundary", "bound", "offset", "split", "break", "ptr"], "either"),
}


@functools.lru_cache(maxsize=4096)
def _words(key: str) -> tuple[str, ...]:
    """Of the last part of a path, in the singular."""
    singular = (word if word == "is" else word.removesuffix("s") for word in words(key.rpartition("/")[2]))
    return tuple(_PLURALS.get(word, word) for word in singular)


def flag_side(key: str) -> Side | None:
    """At which step of an episode a flag of this name is set."""
    own = [word for word in _words(key.rpartition(".")[2]) if word not in _FILLERS]
    core = "".join(word for word in own if word != "is" and word not in EPISODE)
    core = core if core == "steptype" else core.removesuffix("step")
    return _SIDES.get(core) or (_PLAIN_SIDES.get(core) if "is" in own or EPISODE & set(own) else None)


def is_exact_flag(key: str) -> bool:
    """RLDS sets is_first and is_last once in every episode. `terminals` misses those that ran out of time."""
    return bool({"first", "last", "type"} & set(_words(key)))


def is_step_type(key: str) -> bool:
    return _words(key)[-2:] == ("step", "type")


def bound_of(key: str) -> Bound | None:
    """What an array with an entry for each episode holds."""
    return next((_BOUNDS[word] for word in _words(key) if word in _BOUNDS), None)


def marks_episodes(key: str) -> bool:
    """Such as episode_index, traj_lengths or ends."""
    own = set(_words(key)) - NUMBERING
    is_bare = key.rpartition("/")[2] in ("ends", "lengths", "boundaries")
    return is_bare or (bool(own & EPISODE) and own <= EPISODE | set(_BOUNDS))


def counts_steps(key: str) -> bool:
    """Such as frame_index or episode_step."""
    own = set(_words(key)) - NUMBERING - EPISODE - {"in"}
    return bool(own) and own <= {"frame", "step", "timestep"}


def is_mark(key: str) -> bool:
    return marks_episodes(key) or flag_side(key) is not None
