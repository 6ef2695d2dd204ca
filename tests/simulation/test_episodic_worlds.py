"""A user's World with its own rewards and ends, discrete actions, and a typed key in its state."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.simulation.generated import GeneratedBenchmark
from wamprobe_jax.simulation.rollout import WorldSimulator

BUTTONS = ActionSpec("stride", ("stride",), (0.0,), (2.0,), choices=(3,))


@dataclasses.dataclass(frozen=True)
class Plank:
    """Each step walks 0, 1 or 2 places, pays ten times that, and falls off at `length`."""

    length: int = 5

    task = wp.Task("plank", Layout((Field("x"),), BUTTONS))
    version, history, noise_size, phases, cameras, tracker = 1, 2, 0, ("on",), (), None

    def reset(self, key, split):
        return {"x": jnp.int32(0), "key": key}

    def step(self, state, action, noise):
        stride = jnp.arange(3)[action[0]]
        after = {"x": state["x"] + stride, "key": jax.random.fold_in(state["key"], 1)}
        return wp.Transition(after, 10 * stride, after["x"] >= self.length)

    def observe(self, state):
        return jnp.where(state["x"] > self.length + 1, jnp.nan, state["x"])[None]

    pose = observe

    def visible(self, state):
        return jnp.ones(1, bool)

    def expert(self, state):
        return jnp.array([1])

    lead_in = expert

    def phase(self, state):
        return jnp.int32(0)


def suite_of(world):
    benchmark = GeneratedBenchmark("plank", (WorldSimulator(world),), 6, branches=4, horizon=4)
    return next(benchmark.chunks(snapshots=True))


def test_rewards_and_ends_are_the_worlds_own():
    suite = suite_of(Plank())
    strides = suite.actions[..., 0]
    places = 1 + strides.cumsum(-1)
    is_played = places - strides < 5
    assert strides.dtype == np.int32
    assert not is_played.all()
    assert not suite.unstable.any()
    np.testing.assert_array_equal(suite.valid, is_played)
    np.testing.assert_array_equal(suite.terminated, is_played & (places >= 5))
    np.testing.assert_array_equal(suite.rewards, 10 * strides * is_played)
    np.testing.assert_array_equal(suite.futures[is_played, 0], places[is_played])


def test_a_typed_key_comes_back_from_a_snapshot():
    simulator, suite = WorldSimulator(Plank()), suite_of(Plank())
    moved = simulator.advance(simulator.restore(suite.snapshots), np.full((6, 2, 1), 2, np.int32))
    np.testing.assert_array_equal(moved.rewards, np.full((6, 2), 20))
    np.testing.assert_array_equal(moved.terminated, [[False, True]] * 6)
    key = jax.random.wrap_key_data(simulator.restore(suite.snapshots).world["key"].words[0])
    later = simulator.restore(simulator.snapshot(moved.state)).world["key"].words[0]
    twice = jax.random.fold_in(jax.random.fold_in(key, 1), 1)
    np.testing.assert_array_equal(later, jax.random.key_data(twice))


def test_a_world_may_give_its_own_branches():
    class Steady(Plank):
        branch_rule = wp.BranchRule(function=lambda *_: np.tile([[0], [1], [2], [1]], 4))

    np.testing.assert_array_equal(suite_of(Steady()).returns, [[0, 40, 40, 40]] * 6)


def test_no_branch_counts_if_the_lead_in_ended_the_episode():
    assert not suite_of(Plank(length=1)).valid.any()


@pytest.mark.parametrize(("reward", "message"), [(None, "no reward"), (np.ones(2), "one reward")])
def test_a_transition_without_one_reward_is_refused(reward, message):
    class Unpaid(Plank):
        def step(self, state, action, noise):
            return super().step(state, action, noise)._replace(reward=reward)

    with pytest.raises(InputError, match=message):
        suite_of(Unpaid())
