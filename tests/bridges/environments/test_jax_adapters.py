"""JAX environments, on classes shaped like Gymnax's and Brax's whose answers are arithmetic."""

import types
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.bridges.environments.jax_adapters import from_jax_env
from wamprobe_jax.core.errors import InputError

SIZES = {"contexts": 1024, "branches": 4, "horizon": 3}


class Params(NamedTuple):
    max_steps_in_episode: int = 10


class Fuse:
    """It ends after 2, 6 or 99 steps, as drawn at the reset. The action is added to `total`."""

    default_params = Params()

    def action_space(self, params):
        return types.SimpleNamespace(n=3, shape=())

    def reset_env(self, key, params):
        length = jnp.array([2, 6, 99])[jax.random.randint(key, (), 0, 3)]
        state = {"draw": 0, "length": length, "time": 0, "total": 0}
        return state, (state, key)

    def step_env(self, key, held, action, params):
        state = held[0] | {"draw": jax.random.uniform(key), "time": held[0]["time"] + 1}
        state["total"] += action
        done = state["time"] >= jnp.minimum(state["length"], params.max_steps_in_episode)
        return state, (state, key), 2.0 * action, done, {"success": action == 2}


@pytest.fixture(scope="module")
def fuse():
    return from_jax_env((Fuse(), Params()), history=3)


@pytest.fixture(scope="module")
def suite(fuse):
    return wp.suite(fuse, **SIZES)


def test_a_step_that_draws_makes_a_noisy_world(fuse):
    assert fuse.is_noisy


def test_starts_lie_evenly_along_episodes_and_have_a_real_history(suite):
    assert [field.name for field in suite.task.layout.fields] == ["draw", "length", "time", "total"]
    _, length, time, total = np.moveaxis(suite.history, -1, 0)
    assert suite.visible.all()
    assert (np.diff(time) == 1).all()
    np.testing.assert_array_equal(np.diff(total), suite.past_actions[..., 0])
    assert set(length[:, 0]) == {6, 99}
    for fuse_length, end in ((6, 6), (99, 10)):
        times, counts = np.unique(time[length[:, 0] == fuse_length, -1], return_counts=True)
        assert times.tolist() == list(range(2, end))
        expected = SIZES["contexts"] / 2 / (end - 2)
        np.testing.assert_allclose(counts, expected, atol=4 * expected**0.5)


def test_branches_have_their_own_rewards_and_ends_and_share_their_draws(suite):
    actions, (_, length, start, total) = suite.actions[..., 0], suite.initial.T[..., None, None]
    time = np.broadcast_to(start + np.arange(1, 4), actions.shape)
    valid = time <= np.minimum(length, 10)
    np.testing.assert_array_equal(suite.valid, valid)
    # The time limit stops an episode, and does not terminate it.
    np.testing.assert_array_equal(suite.terminated, time == length)
    np.testing.assert_array_equal(suite.rewards, 2 * actions * valid)
    np.testing.assert_array_equal(suite.successes, ((actions == 2) & valid).any(-1))
    np.testing.assert_array_equal(suite.futures[valid, 3], (total + actions.cumsum(-1))[valid])
    draws = suite.futures[valid.all((1, 2)), ..., 0]
    assert not np.ptp(draws, axis=1).any()
    assert len(np.unique(draws)) > 0.99 * draws[:, 0].size


def test_a_context_follows_from_its_id_and_the_seed(fuse, suite):
    np.testing.assert_array_equal(
        wp.suite(fuse, **SIZES | {"contexts": 5}).futures, suite.futures[:5]
    )
    assert (wp.suite(fuse, seed=1, **SIZES).initial[:, 0] != suite.initial[:, 0]).all()


def test_closed_loop_episodes_begin_at_the_reset_and_survive_a_snapshot(fuse):
    keys = np.arange(16, dtype=np.uint32).reshape(8, 2)
    starts = fuse.episode_starts(keys, "test", np.arange(8), 1)
    assert not np.asarray(starts.history)[..., 2].any()
    moved = fuse.advance(fuse.restore(fuse.snapshot(starts.state)), np.ones((8, 10, 1), np.int32))
    np.testing.assert_array_equal(moved.states[..., 3], np.tile(np.arange(1, 11), (8, 1)))
    np.testing.assert_array_equal(moved.truncated, np.tile(np.arange(1, 11) == 10, (8, 1)))


@pytest.mark.integration
def test_a_policy_acts_with_the_weights_that_it_has_when_a_run_begins():
    weights = np.array([1])
    env = from_jax_env(Fuse(), policy=lambda seen: (seen["time"] + weights[0:1]) % 3, history=2)
    for shift in (1, 2):
        weights[0] = shift
        made = wp.suite(env, **SIZES)
        time = made.history[..., 2]
        np.testing.assert_array_equal(made.past_actions[..., 0], (time[:, :-1] + shift) % 3)
        np.testing.assert_array_equal(made.actions[:, 0, 0, 0], (time[:, -1] + shift) % 3)
    assert env.refreshed() is env.refreshed()
    assert env.refreshed().recipe != env.recipe


@pytest.mark.integration
def test_past_the_end_a_policys_branch_has_its_episodes_first_actions():
    env = from_jax_env(Fuse(), policy=lambda seen: seen["time"].astype(int) % 3, history=2)
    starts = env.starts(np.arange(32, dtype=np.uint32).reshape(16, 2), "test", np.arange(16), 12)
    _, length, time, _ = np.asarray(starts.history)[:, -1].T[..., None]
    expected = (time + np.arange(12)) % np.minimum(length, 10) % 3
    np.testing.assert_array_equal(starts.expert_actions[..., 0], expected)
    np.testing.assert_array_equal(env.expert_actions(starts.state, 12)[..., 0], expected)


@pytest.mark.integration
def test_code_that_no_survey_reaches_is_in_the_identity_or_else_noted():
    def made(bonus):
        class Rare(Fuse):
            def step_env(self, *inputs):
                seen, state, reward, *rest = super().step_env(*inputs)
                return seen, state, jnp.where(seen["total"] > 99, bonus(), reward), *rest

        return from_jax_env(Rare())

    first, same, other = (made(lambda own=own: own).recipe for own in (1.0, 1.0, 2.0))
    assert first == same
    assert {key for key in first if first[key] != other[key]} == {"code"}
    hidden = made(lambda: jax.pure_callback(lambda: np.float32(1), jnp.float32(0)))
    assert ("repeatable" in first, hidden.recipe["repeatable"]) == (False, False)
    assert "calls back to Python" in hidden.notes[0]


class Glowing(NamedTuple):
    obs: dict
    reward: float = 0.0
    done: float = 0.0


class Lamp:
    """Shaped like Brax's. The action is the next level, and the picture has that brightness."""

    action_size = 1

    def reset(self, key):
        return self.step(None, jnp.zeros(1))

    def step(self, state, action):
        picture = jnp.full((2, 4, 3), 100 + 100 * action[0]).astype(np.uint8)
        return Glowing({"level": action, "top": picture}, action[0])


class Wrapper:
    def __init__(self, env, **settings):
        vars(self).update(settings, env=env)

    def __getattr__(self, name):
        return getattr(self.env, name)

    def step(self, *inputs):
        return self.env.step(*inputs)


AutoResetWrapper = type("AutoResetWrapper", (Wrapper,), {"step": None})
EpisodeWrapper = type("EpisodeWrapper", (Wrapper,), {})


def test_training_wrappers_come_off_and_an_image_is_a_camera():
    wrapped = AutoResetWrapper(EpisodeWrapper(Lamp(), episode_length=40, action_repeat=2))
    env = from_jax_env(wrapped, branch_actions=lambda *_: np.array([[0.5], [-1]]), history=1)
    made = wp.suite(env, contexts=2, branches=2, horizon=1)
    assert (env.episode_steps, env.cameras) == (20, {"top": (2, 4)})
    np.testing.assert_array_equal(made.returns, [[1, -2]] * 2)
    frames = made.future_frames("top", (1, 2), (1,))
    assert frames.shape == (2, 2, 1, 1, 2, 3)
    np.testing.assert_array_equal(frames[0, :, 0, 0, 0, 0], [150, 0])


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (object(), {}, "from_gymnasium"),
        (Fuse, {}, r"Call Fuse\(\)"),
        (Wrapper(Fuse()), {}, "Give the environment inside it"),
        (Wrapper(AutoResetWrapper(Lamp())), {}, "from before that wrapper"),
        (Lamp(), {"params": {}}, "for Gymnax and Craftax"),
        (Fuse(), {"params": {"max_steps": 3}}, "max_steps_in_episode"),
        (Fuse(), {"episode_steps": 11}, "Raise the limit in its params"),
        (Fuse(), {"policy": lambda seen: jnp.zeros(3)}, "argmax"),
        (Fuse(), {"policy": lambda seen, key: int(seen["time"])}, "runs under jax.jit"),
    ],
)
def test_what_cannot_run_is_refused_with_the_remedy(env, options, message):
    with pytest.raises(InputError, match=message):
        from_jax_env(env, **options)


def test_a_history_that_no_episode_outlasts_is_refused(fuse):
    with pytest.raises(InputError, match="too short for a history of 11"):
        wp.suite(fuse.with_history(11), **SIZES)
