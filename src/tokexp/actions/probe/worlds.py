"""Episodes of an environment, stepped side by side in several processes. Those import no PyTorch."""

import multiprocessing
import signal
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from types import TracebackType
from typing import Any, Self

import numpy as np

from tokexp.actions.probe.environment import Environment, find_environment
from tokexp.actions.quantizers.chunks import Floats
from tokexp.errors import InputError


@dataclass(frozen=True)
class Stretch:
    """What came of the actions that one episode was given."""

    observations: Floats  # after each step
    best_reward: float
    is_over: bool


class _Share:
    """The episodes of one process, by their numbers."""

    def __init__(self, environment: Environment) -> None:
        self._environment = environment
        self._worlds: dict[int, Any] = {}

    def reset(self, number: int, seed: int) -> Floats:
        if number not in self._worlds:
            self._worlds[number] = self._environment.make()
        return np.array(self._worlds[number].reset(seed=seed)[0], np.float64)

    def step(self, number: int, actions: Floats) -> Stretch:
        world, seen, best, is_over = self._worlds[number], [], -np.inf, False
        for action in actions.astype(world.action_space.dtype):
            observation, reward, terminated, truncated, _ = world.step(action)
            seen.append(np.array(observation, np.float64))  # a copy, since an environment may use its array again
            best = max(best, float(reward))
            if is_over := bool(terminated or truncated):
                break
        return Stretch(np.stack(seen), best, is_over)

    def answer(self, method: str, requests: dict[int, Any]) -> dict[int, Any]:
        return {number: getattr(self, method)(number, argument) for number, argument in requests.items()}

    def close(self) -> None:
        for world in self._worlds.values():
            world.close()


def _serve(name: str, connection: Connection) -> None:
    """It ends when the parent's end of the pipe closes, however the parent went."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    share = _Share(find_environment(name))
    with suppress(EOFError, ConnectionError):
        while True:
            request = connection.recv()
            try:
                connection.send(share.answer(*request))
            except Exception as error:
                connection.send(repr(error))
    share.close()


class Worlds:
    """Episode i lives in process i modulo their number, and this one is the first. No result depends on that number."""

    def __init__(self, environment: Environment, processes: int) -> None:
        self._name, self._own = environment.name, _Share(environment)
        self._helpers = []
        context = multiprocessing.get_context("spawn")  # a fork after PyTorch has started threads hangs
        for _ in range(processes - 1):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(self._name, theirs), daemon=True)
            process.start()
            theirs.close()
            self._helpers.append((process, ours))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, trace: TracebackType | None) -> None:
        for _, connection in self._helpers:
            connection.close()
        for process, _ in self._helpers:
            process.join(0 if kind else 10)
            process.kill()
            process.join()
        self._own.close()

    def reset(self, seeds: Sequence[int]) -> Floats:
        return np.stack(self._ask("reset", dict(enumerate(seeds))))

    def step(self, numbers: Sequence[int], actions: Floats) -> list[Stretch]:
        return self._ask("step", dict(zip(numbers, actions, strict=True)))

    def _ask(self, method: str, requests: dict[int, Any]) -> list[Any]:
        shares: list[dict[int, Any]] = [{} for _ in range(len(self._helpers) + 1)]
        for number, argument in requests.items():
            shares[number % len(shares)][number] = argument
        with suppress(ConnectionError):  # a process that has died is found out below
            for (_, connection), share in zip(self._helpers, shares[1:], strict=True):
                connection.send((method, share))
        answers = self._own.answer(method, shares[0])
        for _, connection in self._helpers:
            try:
                reply = connection.recv()
            except (EOFError, ConnectionError):
                reply = "the process died"
            if isinstance(reply, str):
                raise InputError(f"probe.env={self._name} failed in another process: {reply}. Try threads=1.")
            answers |= reply
        return [answers[number] for number in requests]
