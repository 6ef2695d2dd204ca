"""The policies that play an environment's episodes."""

import numpy as np
import pytest

import wamprobe_jax as wp

H = 8
slow = pytest.mark.integration


def lean(observation):
    return int(observation[2] + observation[3] > 0)


def torch_policy():
    torch = pytest.importorskip("torch")
    scores = torch.nn.Linear(4, 2, bias=False)
    scores.weight.data = torch.tensor([[0.0, 0, 0, 0], [0, 0, 1, 1]])
    return torch.nn.Sequential(torch.nn.Dropout(0.9), torch.nn.Flatten(), scores)


def jax_policy():
    import jax

    return jax.jit(lambda observation: (observation[2] + observation[3] > 0).astype(int))


class Agent:
    def predict(self, observation, deterministic=False):
        assert deterministic
        return np.array(lean(observation)), None


@slow
@pytest.mark.parametrize("make", [lambda: lean, torch_policy, jax_policy, Agent])
def test_every_kind_of_policy_plays_the_episode_and_the_expert_branch(starts_of, make):
    policy = make()
    with wp.from_gymnasium("CartPole-v1", policy=policy, processes=1, episode_steps=40) as env:
        starts = starts_of(env)
        futures = env.rollout(starts.state, starts.expert_actions[:, None]).states[:, 0]
        np.testing.assert_array_equal(env.expert_actions(starts.state, H), starts.expert_actions)
    seen = np.hstack([starts.history, futures])[:, :-1]
    taken = np.hstack([starts.past_actions, starts.expert_actions])[..., 0]
    np.testing.assert_array_equal(taken, seen[..., 2] + seen[..., 3] > 0)
    assert getattr(policy, "training", True)
    assert env.recipe.get("repeatable", True)


@slow
def test_a_policys_global_draws_follow_the_context_and_its_own_are_noted(starts_of):
    def noisy(observation):
        return np.random.randint(2)  # noqa: NPY002

    before, rng = np.random.get_state()[1].copy(), np.random.default_rng()  # noqa: NPY002
    with wp.from_gymnasium("CartPole-v1", policy=noisy, processes=2) as env:
        np.testing.assert_array_equal(
            starts_of(env).history[2:], starts_of(env, 4, first=2).history
        )
    np.testing.assert_array_equal(np.random.get_state()[1], before)  # noqa: NPY002
    with wp.from_gymnasium("CartPole-v1", policy=lambda _: rng.integers(2), processes=1) as env:
        assert env.recipe["repeatable"] is False
        assert "own memory or generator" in env.notes[1]


@slow
def test_training_the_policy_changes_the_benchmark():
    side = [0]
    with wp.from_gymnasium("CartPole-v1", policy=lambda _: side[0], processes=1) as env:
        before, spreads = env.refreshed().recipe, env.task.layout.fields[0].spread
        assert env.refreshed().recipe == before
        side[0] = 1
        assert env.refreshed().recipe != before
        assert env.task.layout.fields[0].spread != spreads
