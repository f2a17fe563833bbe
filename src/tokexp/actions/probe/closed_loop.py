"""The policy in its environment."""

from collections.abc import Sequence
from contextlib import closing

import numpy as np

from tokexp.actions.corpus import Episodes, to_width
from tokexp.actions.probe.acting import Actor
from tokexp.actions.probe.environment import PAST_STEPS, Environment, History
from tokexp.actions.probe.examples import features_of
from tokexp.actions.probe.worlds import Worlds
from tokexp.actions.quantizers.chunks import CONTEXT_STEPS, Floats
from tokexp.errors import InputError
from tokexp.progress import progress_bar


def check_fit(environment: Environment, episodes: Episodes) -> None:
    """Before any training. That the columns also mean the same, no shape can tell."""
    name = f"probe.env={environment.name}"
    if episodes.observation is None:
        raise InputError(
            f"{name} needs data with the environment's observations, and this has none. Set data.observation."
        )
    if episodes.state is not None and not np.array_equal(episodes.state, episodes.observation):
        raise InputError(
            f"{name} gives the policy its observations and no other state. "
            "Set data.context to the array that data.observation names, or to actions or none."
        )
    with closing(environment.make()) as world:
        for kind, space, values, key in (
            ("observations", world.observation_space, episodes.observation, "data.observation"),
            ("actions", world.action_space, episodes.values, "data.key"),
        ):
            if space.shape != values.shape[1:] or space.dtype.kind != "f":
                raise InputError(
                    f"The {kind} of {name} are {space}, and the data's are {values.shape[1]} floats. "
                    f"Use data that was recorded in it, or choose its columns with {key}."
                )
        if world.spec is None or world.spec.max_episode_steps is None:
            raise InputError(
                f"{name} has no time limit, so an episode may never end. Register it with max_episode_steps."
            )


def best_rewards(actor: Actor, environment: Environment, worlds: Worlds, seeds: Sequence[int]) -> Floats:
    """Of one episode for each seed. All that still run are asked for their next chunks at once."""
    first, usual = worlds.reset(seeds), actor.tokenizer.quantizer.start
    observations, actions = (
        np.repeat(np.asarray(rows, np.float64)[:, None], PAST_STEPS, axis=1)
        for rows in (first, environment.resting_action(first, usual))
    )
    live, best = np.arange(len(seeds)), np.full(len(seeds), -np.inf)
    with progress_bar("probe, closed loop", None) as report:
        steps = 0
        while len(live):
            history = History(actions[live], observations[live])
            context, active = history.actions[:, -CONTEXT_STEPS:], np.ones((len(live), len(usual)), bool)
            if actor.tokenizer.quantizer.dimensions.takes_state:
                context = to_width(observations[live, -1], len(usual))[:, None].repeat(CONTEXT_STEPS, axis=1)
            chunks = actor.act(features_of(environment, history), context, active)[:, : environment.executed]
            stretches = worlds.step(live.tolist(), chunks)
            actions[live] = np.concatenate([actions[live], chunks], axis=1)[:, -PAST_STEPS:]
            for number, stretch in zip(live, stretches, strict=True):
                observations[number] = np.concatenate([observations[number], stretch.observations])[-PAST_STEPS:]
                best[number] = max(best[number], stretch.best_reward)
            live = live[[not stretch.is_over for stretch in stretches]]
            steps += chunks.shape[1]
            if report:
                report(steps)
    if not np.isfinite(best).all():
        raise InputError(f"probe.env={environment.name} gave rewards that are not finite. Check the environment.")
    return best
