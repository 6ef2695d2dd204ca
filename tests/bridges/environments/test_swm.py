"""LeWM's environments against upstream's own objects."""

import importlib.util

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.bridges.environments.swm.settings import SETTINGS, setting_of

NEEDS = {
    "tworoom": ("torch",),
    "pusht": ("pymunk", "cv2", "shapely", "pygame"),
    "reacher": ("dm_control",),
    "cube": ("ogbench", "pymunk", "shapely", "pygame"),
}
# Upstream's spaces are float64, and its checks pass them lists.
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def world_class(name):
    if not all(map(importlib.util.find_spec, ("stable_worldmodel", "gymnasium", *NEEDS[name]))):
        pytest.skip(f"swm:{name} needs {NEEDS[name]}")
    from wamprobe_jax.bridges.environments.swm import worlds

    return getattr(worlds, SETTINGS[name].world)


def flat(observation):
    return np.hstack(list(observation.values())) if isinstance(observation, dict) else observation


@pytest.mark.parametrize(
    ("name", "columns", "inside", "outside"),
    [
        ("tworoom", [0, 1], [11, 11], [12, 11]),
        ("pusht", [4, 5, 6, 7, 8], [9.9] * 4 + [2 * np.pi - 0.34], [10.1] * 4 + [0]),
        ("pusht", [8], [0.34], [-0.36]),
        ("reacher", [0, 1], [0.049, -0.049], [0, -0.051]),
        ("cube", [19, 20, 21], [0.23] * 3, [0.24] * 3),
    ],
    ids=["tworoom", "pusht", "pusht-angle", "reacher", "cube"],
)
def test_a_goal_is_reached_within_upstreams_tolerances(name, columns, inside, outside):
    setting = setting_of(name)
    offsets = np.zeros((2, sum(field["size"] for field in setting.fields.values())))
    offsets[:, columns] = inside, outside
    assert (setting.goal.gap(offsets, np) < 1).tolist() == [True, False]


@pytest.mark.integration
@pytest.mark.parametrize("name", ["tworoom", "pusht", "reacher"])
def test_it_steps_as_upstreams_does(name):
    kind = world_class(name)
    from wamprobe_jax.bridges.stable_worldmodel.upstream import upstream

    ours, theirs = kind(), getattr(upstream(f"envs.{kind.module}"), kind.entry)()
    actions = np.random.default_rng(0).uniform(-1, 1, (20, 2)).astype(np.float32)
    np.testing.assert_array_equal(flat(ours.reset(seed=3)[0]), flat(theirs.reset(seed=3)[0]))
    for action in actions:
        np.testing.assert_array_equal(flat(ours.step(action)[0]), flat(theirs.step(action)[0]))


@pytest.mark.integration
def test_the_cube_follows_its_seed_and_observes_its_cube_where_goals_read_it():
    cube = world_class("cube")()
    first, other, again = (cube.reset(seed=seed)[0] for seed in (1, 2, 1))
    np.testing.assert_array_equal(first, again)
    metres = cube.world.data.joint("object_joint_0").qpos[:3]
    np.testing.assert_allclose(again[19:22], 10 * (metres - [0.425, 0, 0]))
    assert (first[19:21] != other[19:21]).all()


@pytest.mark.integration
@pytest.mark.parametrize("name", ["pusht", "reacher"])
def test_a_logged_state_is_set_exactly(name):
    world = world_class(name)()
    world.reset(seed=1)
    seen = world.step(np.float32([0.5, -0.5]))[0]
    state = seen["state"] if name == "pusht" else {**world.world.info, "observation": seen}
    world.reset(seed=2)
    world.set_state(state)
    np.testing.assert_allclose(flat(world._get_obs()), flat(seen), atol=1e-6)


@pytest.mark.integration
def test_a_suite_by_name_holds_upstreams_states_and_frames():
    world_class("tworoom")
    from wamprobe_jax.bridges.environments.swm.benchmark import SwmEnvironment
    from wamprobe_jax.bridges.stable_worldmodel.upstream import upstream

    with SwmEnvironment("tworoom", processes=1, policy=None) as env:
        suite = wp.suite(env, contexts=1, branches=2)
        seed, actions, _ = env.lead_up(suite.contexts.ids[0])
        shown = suite.future_frames("render", (224, 224), [15])[0, 1, 0]
    plain = upstream("envs.two_room.env").TwoRoomEnv()
    plain.reset(seed=seed)
    states = [plain.step(own)[0].numpy() for own in (*actions, *np.array(suite.actions[0, 1]))]
    np.testing.assert_array_equal(suite.futures[0, 1], states[-15:])
    np.testing.assert_array_equal(shown, plain.render())


def test_an_unknown_name_is_answered_with_the_nearest():
    with pytest.raises(wp.InputError, match="tworoom"):
        wp.suite("swm:tworooms", contexts=1)
