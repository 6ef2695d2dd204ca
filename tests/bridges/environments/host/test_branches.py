"""Environments on workers, against the same environments stepped in plain Gymnasium."""

import gc
import itertools
import subprocess

import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

import wamprobe_jax as wp

N, K, H = 6, 3, 8
slow = pytest.mark.integration


def random_actions(*shape):
    return np.random.default_rng(1).random((*shape, 1), np.float32)


def way_to(state):
    return state.address.origin.seed, state.address.actions


def check_branches(starts_of, env, make, plain):
    """Returns how each branch ended."""
    starts, actions = starts_of(env), random_actions(N, K, H)
    rolled = env.rollout(starts.state, actions)
    for n, k in itertools.product(range(N), range(K)):
        seed, lead = way_to(starts.state[n])
        truth, t = plain(make(), seed, [*lead, *actions[n, k]]), len(lead)
        steps, seen = len(truth.rewards) - t, truth.observations.astype(np.float32)
        np.testing.assert_array_equal(starts.history[n], seen[t - 3 : t + 1])
        np.testing.assert_array_equal(starts.past_actions[n], lead[-3:])
        np.testing.assert_array_equal(rolled.states[n, k, :steps], seen[t + 1 :])
        for name in ("rewards", "terminated", "truncated"):
            np.testing.assert_array_equal(
                getattr(rolled, name)[n, k, :steps], getattr(truth, name)[t:]
            )
    return rolled


def pids(env):
    return [own._process.pid for own in env._crew.pool._workers if own._process]


def are_gone(numbers):
    return not subprocess.run(["ps", "-o", "pid=", *map(str, numbers)], capture_output=True).stdout


@pytest.fixture(scope="module")
def stacked(toys):
    with wp.from_gymnasium(toys.stacked, processes=2) as env:
        yield env


def test_branches_are_uninterrupted_episodes_with_noise_a_stack_and_a_limit(
    starts_of, stacked, toys, plain
):
    rolled = check_branches(starts_of, stacked, toys.stacked, plain)
    assert rolled.terminated.any()
    assert rolled.truncated.any()
    np.testing.assert_array_equal(rolled.successes[:, :, 0], rolled.states[:, :, 0, -2] > 5)
    assert "a full copy of its attributes" in stacked.notes[0]
    assert "copy" not in str(stacked.recipe)


def test_a_context_depends_on_neither_its_batch_nor_the_workers(starts_of, stacked, toys):
    with wp.from_gymnasium(toys.stacked, processes=1, restore="replay") as other:
        assert other.recipe == stacked.recipe
        np.testing.assert_array_equal(
            starts_of(other, 2, first=3).history, starts_of(stacked).history[3:5]
        )


def test_contexts_are_uniform_along_their_episodes(starts_of, toys):
    def always_the_same_length():
        return toys.Echo(spaces.Discrete(2))

    # Most first draws fall past the end, so this tests the second draw too.
    with wp.from_gymnasium(always_the_same_length, processes=1, episode_steps=60) as env:
        steps = [len(own.address.actions) for own in starts_of(env, 400).state]
    assert (min(steps), max(steps)) == (3, toys.LIMIT - 1)
    assert stats.chisquare(np.bincount(steps)[3:]).pvalue > 0.01


def closed_loop(starts_of, env, make, plain):
    """Each decision tries enough candidates for the workers to share them."""
    state, actions = starts_of(env, 3, at_reset=True).state, random_actions(3, 40)
    seeds, rewards = [way_to(own)[0] for own in state], []
    for step in range(0, 40, 2):
        candidates = random_actions(3, 16, 2)
        candidates[:, 9] = actions[:, step : step + 2]
        tried = env.rollout(state, candidates)
        moved = env.advance(state, actions[:, step : step + 2])
        np.testing.assert_array_equal(tried.rewards[:, 9], moved.rewards)
        state = env.restore(env.snapshot(moved.state))
        rewards.append(moved.rewards)
    for seed, own, earned in zip(seeds, actions, np.hstack(rewards), strict=True):
        truth = plain(make(), seed, own).rewards
        np.testing.assert_array_equal(earned, np.pad(truth, (0, 40 - len(truth))))


def test_advancing_between_rollouts_and_snapshots_is_one_episode(starts_of, stacked, toys, plain):
    closed_loop(starts_of, stacked, toys.stacked, plain)


def test_damaged_snapshots_and_wrong_actions_are_refused(starts_of, stacked):
    state = starts_of(stacked, 1).state
    snapshots = stacked.snapshot(state)
    for damaged in (snapshots[:, :-1], snapshots[:, :64], 255 - snapshots):
        with pytest.raises(wp.InputError, match="not this environment's, or they are damaged"):
            stacked.restore(damaged)
    with pytest.raises(wp.InputError, match="2 numbers in an action, and the environment takes 1"):
        stacked.rollout(state, np.zeros((1, K, H, 2)))
    snapshots[0, 8] ^= 2
    with pytest.raises(wp.InputError, match="is not the state that was recorded there"):
        stacked.rollout(stacked.restore(snapshots), random_actions(1, K, H))


@pytest.mark.parametrize(
    ("kind", "options", "words"),
    [
        ("Hidden", {}, "a fork of its process"),
        pytest.param("Hidden", {"restore": "fork"}, "a fork of its process.", marks=slow),
        pytest.param("Hidden", {"restore": "replay"}, "replay from the reset", marks=slow),
        pytest.param("Drift", {"restore": "deepcopy"}, "deepcopy", marks=slow),
        pytest.param("Ageing", {}, "a full copy", marks=slow),
        pytest.param("AgeingLate", {}, "a full copy", marks=slow),
    ],
)
def test_each_way_to_restore_gives_the_same_episodes(starts_of, toys, plain, kind, options, words):
    make = toys.limited(getattr(toys, kind))
    with wp.from_gymnasium(make, processes=1, **options) as env:
        assert words in env.notes[0]
        assert env.recipe.get("repeatable", True)
        check_branches(starts_of, env, make, plain)
        closed_loop(starts_of, env, make, plain)


@slow
@pytest.mark.parametrize("is_given", [False, True])
def test_state_outside_the_process_takes_replay_or_the_users_setter(
    starts_of, toys, plain, tmp_path, is_given
):
    make = toys.limited(toys.OnDisk, tmp_path)
    options = {"get_state": toys.get_file, "set_state": toys.set_file} if is_given else {}
    with wp.from_gymnasium(make, processes=1, **options) as env:
        assert ("your get_state" if is_given else "replay from the reset") in env.notes[0]
        check_branches(starts_of, env, make, plain)


@slow
@pytest.mark.parametrize("kind", ["Unseeded", "UnseededAndHidden", "GlobalWind"])
def test_branches_share_randomness_that_is_not_the_environments_own(starts_of, toys, kind):
    with wp.from_gymnasium(toys.limited(getattr(toys, kind)), processes=2) as env:
        assert env.recipe.get("repeatable", True) == (kind == "GlobalWind")
        assert any("runs will differ" in note for note in env.notes) == (kind != "GlobalWind")
        starts, actions = starts_of(env), random_actions(N, 1, H).repeat(K, 1)
        states = env.rollout(starts.state, actions).states
        moved = env.advance(starts.state, actions[:, 0, :2])
        again = env.rollout(starts.state, actions).states
    np.testing.assert_array_equal(states, np.broadcast_to(again[:, :1], states.shape))
    np.testing.assert_array_equal(moved.states, states[:, 0, :2])
    steps = states[:, 0, 0, 0] - starts.history[:, -1, 0]
    np.testing.assert_allclose(steps, states[:, 0, 0, 1], atol=1e-5)


def test_with_no_way_to_restore_each_error_is_told(toys):
    with pytest.raises(wp.InputError) as refusal:
        wp.from_gymnasium(toys.limited(toys.Entropic), processes=1)
    assert str(refusal.value).count(": off by ") == 4
    assert "its own setter: it has no get_state" in str(refusal.value)
    assert "Give get_state(env) and set_state(env, state)" in str(refusal.value)


def test_a_restore_that_passed_its_test_is_caught_in_the_run(starts_of, toys):
    with wp.from_gymnasium(toys.limited(toys.RarelyHidden), processes=1) as env:
        state = starts_of(env).state
        with pytest.raises(wp.WamprobeError, match=r"'copy' passed its test, but .* off by"):
            env.rollout(state, np.full((N, K, H, 1), 0.5))


def test_a_failure_is_named_and_leaves_no_process(starts_of, toys):
    env = wp.from_gymnasium(toys.limited(toys.Fragile), processes=1)
    state = starts_of(env, 1).state
    for action, message in ((0.25, "ZeroDivisionError: the wind dropped"), (0.75, "7.*farewell")):
        assert env.rollout(state, np.zeros((1, K, H, 1))).rewards.any()
        running = pids(env)
        with pytest.raises(wp.WamprobeError, match=f"(?s){message}"):
            env.rollout(state, np.full((1, K, H, 1), action))
        assert running
        assert are_gone(running)


@slow
def test_workers_end_with_their_environment():
    env = wp.from_gymnasium("CartPole-v1", processes=2)
    running = pids(env)
    del env
    gc.collect()
    assert len(running) == 2
    assert are_gone(running)


@slow
@pytest.mark.parametrize(
    ("name", "kind", "draw", "is_noisy"),
    [
        ("np_random", np.random.RandomState, lambda own: own.randn(), True),
        ("gusts", np.random.default_rng, lambda own: own.normal(), True),
        ("gusts", np.random.default_rng, lambda own: 0.0, False),
    ],
)
def test_noise_is_found_in_whatever_generator_it_keeps(toys, name, kind, draw, is_noisy):
    class Gusty(toys.Drift):
        def reset(self, *, seed=None, options=None):
            outcome = super().reset(seed=seed)
            setattr(self, name, kind(seed))
            return outcome

        def wind(self, action):
            return 0.1 * draw(getattr(self, name))

    with wp.from_gymnasium(Gusty, processes=1) as env:
        assert env.is_noisy == is_noisy
