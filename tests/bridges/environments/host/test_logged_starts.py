"""Contexts from logged episodes and from stored states."""

import gymnasium as gym
import numpy as np
import pytest

import wamprobe_jax as wp

N, H = 6, 8
slow = pytest.mark.integration


@pytest.fixture(scope="module")
def cartpole_log(plain):
    actions = np.random.default_rng(0).integers(2, size=(3, 9))
    runs = [plain(gym.make("CartPole-v1"), seed, own) for seed, own in enumerate(actions)]
    return {"actions": actions, "obs": np.stack([own.observations for own in runs])}


@pytest.mark.parametrize("has_seeds", [False, pytest.param(True, marks=slow)])
def test_every_logged_step_is_a_context_once(starts_of, cartpole_log, tmp_path, has_seeds):
    np.savez(tmp_path / "log.npz", **cartpole_log, **({"seed": np.arange(3)} if has_seeds else {}))
    with wp.from_gymnasium("CartPole-v1", episodes_path=tmp_path / "log.npz", processes=1) as env:
        assert (env.max_contexts("test"), env.max_contexts("train")) == (3 * 6, None)
        starts = starts_of(env, 18)
        state = env.restore(env.snapshot(starts.state))
        futures = env.rollout(state, starts.expert_actions[:, None]).states[:, 0, 0]
    found = set()
    for n, episode in enumerate(starts.episodes):
        logged, actions = cartpole_log["obs"][episode], cartpole_log["actions"][episode]
        step = abs(logged - starts.history[n, -1]).sum(1).argmin()
        seen = np.vstack([starts.history[n], futures[n]])
        np.testing.assert_allclose(seen, logged[step - 3 : step + 2], atol=1e-6)
        np.testing.assert_array_equal(starts.expert_actions[n, : 9 - step, 0], actions[step:])
        assert (starts.expert_actions[n, 9 - step :, 0] == actions[: H - 9 + step]).all()
        found.add((episode, step))
    assert len(found) == 18


@slow
def test_a_log_of_another_environment_is_refused(starts_of, cartpole_log):
    log = {**cartpole_log, "actions": 1 - cartpole_log["actions"]}
    env = wp.from_gymnasium("CartPole-v1", stored=log, processes=1)
    with env, pytest.raises(wp.InputError, match=r"logged episode \d, CartPole-v1 is off by"):
        starts_of(env)


@slow
def test_stored_states_are_the_starts_and_reach_a_stack(starts_of, toys):
    states = np.arange(2.0 * N).reshape(N, 2)
    with wp.from_gymnasium(toys.stacked, stored=states, history=1, processes=1) as env:
        assert env.max_contexts("test") == N
        np.testing.assert_array_equal(starts_of(env).history[:, 0], np.tile(states, 3))
        longer = starts_of(env.with_history(2)).history
    np.testing.assert_array_equal(longer[:, 1, 2:4], states)
