"""Making an environment on a worker: its spaces, its options, and what is refused."""

import subprocess
import sys

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces

import wamprobe_jax as wp

N, K, H = 6, 3, 8
slow = pytest.mark.integration


@pytest.mark.parametrize(
    ("space", "offset", "choices"),
    [
        (spaces.MultiDiscrete([2, 3], start=[5, -1]), [5, -1], (2, 3)),
        pytest.param(spaces.Discrete(3, start=-1), [-1], (3,), marks=slow),
        pytest.param(spaces.MultiBinary([2, 2]), [0] * 4, (2,) * 4, marks=slow),
        pytest.param(spaces.Box(1, 4, (1,), int), [1], (4,), marks=slow),
    ],
)
def test_choices_count_from_0_and_observations_become_fields_and_cameras(
    starts_of, toys, space, offset, choices
):
    def highest(observation):
        assert observation["image"].shape == (3, 16, 20)
        assert isinstance(observation["pair"], tuple)
        return np.add(offset, choices) - 1

    options = {"processes": 1, "policy": highest, "make": {"action_space": space}}
    with wp.from_gymnasium(toys.Echo, **options) as env:
        starts, size = starts_of(env), len(offset)
        rolled = env.rollout(starts.state, np.zeros((N, K, H, size), np.int32))
    layout, steps = env.task.layout, np.array([len(own.address.actions) for own in starts.state])
    assert layout.action.choices == choices
    assert [(f.name, f.size) for f in layout.fields] == [
        ("action", size),
        ("pair_0", 3),
        ("pair_1", 2),
    ]
    assert (starts.expert_actions == np.subtract(choices, 1)).all()
    assert (rolled.states[:, :, 0, :size] == offset).all()
    np.testing.assert_array_equal(starts.history[:, -1, size : size + 3], np.eye(3)[steps % 3])
    assert env.cameras == {"image": (16, 20)}
    frames = env.render(rolled.poses[:, 0, 0], "image", (8, 10))
    assert frames.shape == (N, 8, 10, 3)
    np.testing.assert_array_equal(frames[:, 4, 5], np.outer(steps + 1, [0, 1, 0]))


@slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((spaces.Box(-np.inf, np.inf),), "no finite bounds"),
        ((spaces.Discrete(2), spaces.Text(3)), r"\['pair'\]\[1\] is a Text.*FilterObservation"),
    ],
)
def test_an_unsupported_space_is_named_with_its_remedy(toys, arguments, message):
    with pytest.raises(wp.InputError, match=message):
        wp.from_gymnasium(toys.limited(toys.Echo, *arguments), processes=1)


@slow
@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("CartPol-v1", {}, "Did you mean: `CartPole`"),
        ("no_such_package/Task-v0", {}, "has no package no_such_package.*python="),
        ("ALE/Pong-v0", {}, "has no package ale-py|`v0` for environment `ALE/Pong`"),
        ("no_such_package:Task-v0", {}, "has no module no_such_package.*python="),
        ("CartPole-v1", {"make": {"colour": 1}}, "unexpected keyword argument 'colour'"),
        ("CartPole-v1", {"success": "won"}, "Unknown key in the info of CartPole-v1 'won'"),
        ("CartPole-v1", {"policy": lambda seen: 0.5}, r"action \[0.5\].*whole numbers"),
        ("CartPole-v1", {"policy": lambda seen: 1 / 0}, "(?s)policy failed.*ZeroDivisionError"),
        (lambda: gym.make_vec("CartPole-v1"), {}, "one gymnasium.Env"),
    ],
)
def test_what_a_worker_finds_wrong_is_named(source, options, message):
    with pytest.raises(wp.WamprobeError, match=message):
        wp.from_gymnasium(source, processes=1, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"obs_type": "pixels"}, r"give make=\{'obs_type'"),
        ({"restore": "forks"}, "Did you mean 'fork'"),
        ({"get_state": print}, "get_state needs set_state"),
        ({"render": (0, 8)}, "A side in render must be from 1"),
        ({"processes": 0}, "processes must be from 1"),
        ({"python": "no/such/python"}, "There is no Python at"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(wp.InputError, match=message):
        wp.from_gymnasium("CartPole-v1", **options)


SCRIPT = """
import gymnasium as gym, wamprobe_jax as wp
from gymnasium.envs.classic_control import CartPoleEnv

class Generous(CartPoleEnv):
    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 3.0, *rest

print("once")
gym.register("Generous-v0", "__main__:Generous")
for source in ("Generous-v0", lambda: Generous()):
    suite = wp.suite(wp.from_gymnasium(source, processes=1), contexts=2)
    print(suite.task.name, suite.rewards.max())
"""


@slow
def test_a_script_needs_no_guard(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["once", "Generous-v0 3.0", "Generous 3.0"], done.stderr
