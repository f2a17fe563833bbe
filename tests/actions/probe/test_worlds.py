import multiprocessing

import numpy as np
import pytest

pytest.importorskip("gymnasium")

from support import reaching
from tokexp.actions.probe.environment import PAST_STEPS, History, find_environment
from tokexp.actions.probe.worlds import Worlds
from tokexp.errors import InputError


@pytest.mark.slow
def test_other_processes_give_what_each_episode_gives_alone():
    environment, actions = find_environment(reaching.ID), np.random.default_rng(0).normal(size=(3, 20, 2))
    with Worlds(environment, 2) as worlds:
        first = worlds.reset([5, 6, 7, 8])
        for number, chunk, stretch in zip([3, 0, 1], actions, worlds.step([3, 0, 1], actions), strict=True):
            alone = environment.make()
            assert np.array_equal(alone.reset(seed=5 + number)[0], first[number])
            taken = chunk[: reaching.STEPS].astype(np.float32)
            assert stretch.is_over and stretch.best_reward == max(alone.step(action)[1] for action in taken)
            assert np.array_equal(stretch.observations[:, :2], taken)
        with pytest.raises(InputError, match=r"failed in another process: ValueError"):
            worlds.step([1], np.zeros((1, 1, 3)))
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("name", ["Reach-v9", "no_such_package/Reach-v0", "no_such_package:Reach-v0", "what?"])
def test_an_unknown_environment_is_named(name):
    with pytest.raises(InputError, match="Gymnasium cannot make"):
        find_environment(name).make()


@pytest.mark.slow
def test_the_features_of_push_t_have_the_simulator_s_geometry():
    pytest.importorskip("gym_pusht")
    from tokexp.actions.probe import pusht

    environment = find_environment("gym_pusht/PushT-v0")
    world = environment.make()
    for seed in range(20):
        state = world.reset(seed=seed)[0][None]
        shapes = world.unwrapped.block.shapes
        corners = world.unwrapped.get_keypoints(shapes) @ [1, 1j]
        assert np.abs(pusht._corners(state[:, 2:]).T - corners).min(axis=1).max() < 1e-6
        distance = max(min(shape.point_query(tuple(state[0, :2])).distance for shape in shapes), 0)
        on_block = (pusht._point(state) - pusht._point(state[:, 2:])) / np.exp(1j * state[:, 4:])
        assert abs(pusht._to_surface(on_block)[0, 0]) == pytest.approx(distance, abs=1e-6)
    states = np.repeat(state[:, None], PAST_STEPS, axis=1)
    assert np.isfinite(environment.features(History(states[..., :2], states))).all()
