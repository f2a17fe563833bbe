"""What the probe sees, and the world that it acts in. A plug-in subclasses `Environment` to give its own."""

import importlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from tokexp import registry
from tokexp.actions.quantizers.chunks import Floats
from tokexp.errors import InputError, import_extra

PAST_STEPS = 5


@dataclass(frozen=True)
class History:
    """What came before each of several chunks, oldest first. Early in an episode, its first row is repeated."""

    actions: Floats  # [chunks, PAST_STEPS, D], up to the step before the chunk
    observations: Floats | None  # [chunks, PAST_STEPS, K], up to the one that the chunk answers


class Environment:
    """As it is, this serves any Gymnasium id, and data that has no environment."""

    executed = 8  # steps of a chunk that are taken before the policy looks again

    def __init__(self, name: str | None = None) -> None:
        self.name = name

    def features(self, history: History) -> Floats:
        """[chunks, any]: all that the policy sees. The probe standardises each column."""
        last = history.actions[:, -1]
        parts = [last, last - history.actions[:, -2], last - history.actions[:, 0]]
        if (observations := history.observations) is not None:
            parts += [observations[:, -1], observations[:, -1] - observations[:, -2]]
        return np.hstack(parts)

    def resting_action(self, observations: Floats, usual: Floats) -> Floats:
        """[episodes, D]: stands in for the actions before the first. `usual` is the data's median first action."""
        return np.broadcast_to(usual, (len(observations), len(usual)))

    def make(self) -> Any:
        """One Gymnasium environment, with a time limit. It is called in other processes too."""
        gymnasium = import_extra("gymnasium", "probe", "probe.env")
        assert self.name is not None
        namespace, slash, _ = self.name.partition("/")
        try:
            # By custom, the package that registers gym_aloha/AlohaInsertion-v0 is gym_aloha.
            if slash and namespace.isidentifier() and self.name not in gymnasium.registry:
                importlib.import_module(namespace)
            return gymnasium.make(self.name, disable_env_checker=True)
        except (gymnasium.error.Error, ImportError) as error:
            raise InputError(
                f"Gymnasium cannot make probe.env={self.name} ({error}). Install its package; if that registers it on "
                "import, write the id as module:Name-v0."
            ) from error


def find_environment(name: str | None) -> Environment:
    entry = registry.lookup("environment", name) if name else None
    environment: Environment = (entry.load() if entry else Environment)(name)
    return environment
