"""Steps with their own rewards, episodes that end, and discrete actions, from suite to score."""

import dataclasses

import jax
import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.catalog.metrics import METRICS
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.evaluation.scoring import describe, score, shared_signals
from wamprobe_jax.evaluation.signals import Scoring
from wamprobe_jax.simulation.generated import GeneratedBenchmark
from wamprobe_jax.simulation.rollout import WorldSimulator
from wamprobe_jax.simulation.simulator import EpisodeRollout
from wamprobe_jax.toysim.pointmass import PointMass


class Ending(WorldSimulator):
    """Step t pays t, and branch k ends with step k + 1. What follows is NaN."""

    gives = ("rewards", "terminated")

    def rollout(self, state, actions):
        states, _, unstable = super().rollout(state, actions)
        count, branches, horizon = actions.shape[:3]
        steps, last = np.arange(1, horizon + 1)[None], np.arange(1, branches + 1)[:, None]
        own = (np.where(steps > last, np.nan, steps).astype(np.float32), steps >= last)
        rewards, ends = (np.repeat(array[None], count, 0) for array in own)
        states = np.where(np.isnan(rewards)[..., None], np.nan, states)
        return EpisodeRollout(states, states, unstable, rewards, ends)


def test_the_step_that_ends_an_episode_is_valid_and_rewarded():
    benchmark = GeneratedBenchmark("ending", (Ending(PointMass()),), 2, branches=3, horizon=3)
    (suite,) = benchmark.chunks()
    np.testing.assert_array_equal(suite.valid[1], np.tri(3))
    np.testing.assert_array_equal(suite.terminated[1], np.eye(3))
    np.testing.assert_array_equal(suite.rewards[1], [[1, 0, 0], [1, 2, 0], [1, 2, 3]])
    np.testing.assert_array_equal(suite.returns[1], [1, 3, 6])
    assert np.isfinite(suite.futures).all()
    copy = jax.tree.map(lambda array: array[:1], suite)
    assert (len(copy.rewards), copy.task, copy.contexts) == (1, suite.task, suite.contexts)


def test_a_models_rewards_come_back_in_the_suites_order_and_are_checked(
    integrator, on_pointmass, tmp_path
):
    def rewarding(rewards):
        def alter(request, future):
            ids = request.context_ids, request.branch_ids
            return wp.Predictions(*ids, future, rewards=rewards(future[..., 0]))

        return integrator(alter, gives_rewards=True)

    on_pointmass(rewarding(lambda x: 2 * x), output=tmp_path)
    (path,) = (p for p in tmp_path.glob("predictions/**/*.npz") if "future" in np.load(p))
    saved = np.load(path)
    np.testing.assert_array_equal(saved["rewards"], 2 * saved["future"][..., 0])
    assert on_pointmass(rewarding(lambda x: x * np.nan))[0].failure_count == 32
    with pytest.raises(InputError, match=r"rewards of 'mine' must have the shape"):
        on_pointmass(rewarding(lambda x: x[..., 0]))


def test_discrete_actions_differ_by_whether_they_are_equal_and_not_by_their_numbers():
    spec = ActionSpec("button", ("button",), (0.0,), (9.0,), choices=(10,))
    task = wp.Task("buttons", Layout((Field("x"),), spec))
    actions = np.array([0, 0, 1, 9], np.int32).reshape(1, 4, 1, 1)
    futures = np.array([0, 0, 1, 1], np.float32).reshape(1, 4, 1, 1)
    suite = wp.Suite(task, None, np.ones((1, 4, 1), bool), actions, futures)
    scoring = Scoring((1,), states_from="model", metrics=(METRICS["ads"],))
    truth = describe(suite, steps=(1,), shared=shared_signals(scoring, task.layout))
    inputs = ({"future": futures[:, None]}, None, np.ones(1, bool), None)
    found = score(suite, truth, *inputs, scoring=scoring).values[0, 0]
    assert found == pytest.approx(np.corrcoef([0, 1, 1, 1, 1, 1], [0, 1, 1, 1, 1, 0])[0, 1])
    with pytest.raises(InputError, match="count of choices"):
        dataclasses.replace(spec, choices=(3,))
