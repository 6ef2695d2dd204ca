"""Gymnax, Brax, Playground and Craftax themselves, beside a plain loop over their own API."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.bridges.environments import jax_episodes
from wamprobe_jax.bridges.environments.jax_adapters import (
    from_jax_env,
    gymnax_source,
    playground_source,
)
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.programs import Program
from wamprobe_jax.simulation import generated

pytestmark = pytest.mark.integration
SIZES = {"contexts": 4, "branches": 3, "horizon": 6}


@pytest.fixture(autouse=True)
def _as_the_libraries_expect(monkeypatch):
    # Nearly all the time here is compilation.
    for module, name in ((generated, "simulate_world"), (jax_episodes, "_survey_block")):
        monkeypatch.setattr(module, name, getattr(module, name).hasty)
    jax.config.update("jax_numpy_rank_promotion", "allow")
    yield
    jax.config.update("jax_numpy_rank_promotion", "raise")


def quickly(function):
    """Compiled without optimising, which would take longer than these few steps."""
    return Program(lambda *inputs: function(*inputs)).hasty


def check_against_whole_episodes(env, reset, step, policy, atol=0.0):
    """Play each branch from the reset, with nothing restored. Returns the suite.

    `reset(key)` gives an observation and a state. `step(key, state, action)` also gives the reward,
    and whether the episode terminated or was truncated.
    """
    suite = wp.suite(env, **SIZES)
    benchmark = generated.GeneratedBenchmark(env.name, (env,), **SIZES)
    moments = env.restore(next(benchmark.chunks(snapshots=True)).snapshots).world
    for row, (words, start) in enumerate(zip(moments.key, moments.time, strict=False)):
        key = jax.random.wrap_key_data(words)
        seen, state = reset(jax.random.fold_in(key, 0))
        history = [np.ravel(seen)]
        for time in range(1, start + 1):
            seen, state, _, *ends = step(jax.random.fold_in(key, time), state, policy(seen))
            assert not any(ends)
            history.append(np.ravel(seen))
        np.testing.assert_allclose(suite.history[row], history[-4:], rtol=0, atol=atol)
        for branch, actions in enumerate(suite.actions[row]):
            now, steps = state, []
            for time, action in enumerate(actions, start + 1):
                action = action[0] if suite.task.layout.action.choices else action
                seen, now, reward, *ends = step(jax.random.fold_in(key, time), now, action)
                steps.append([*np.ravel(seen), reward, ends[0]])
                if any(ends):
                    break
            valid = suite.valid[row, branch]
            assert valid.sum() == len(steps)
            ours = (
                array[row, branch] for array in (suite.futures, suite.rewards, suite.terminated)
            )
            np.testing.assert_allclose(np.c_[*ours][valid], np.array(steps), rtol=0, atol=atol)
    return suite


def brax_loop(env, limit):
    reset, step = quickly(env.reset), quickly(env.step)

    def begin(key):
        state = reset(key)
        return state.obs, (state, 0)

    def go_on(key, timed, action):
        state, time = step(timed[0], action), timed[1] + 1
        return state.obs, (state, time), state.reward, state.done, time == limit

    return begin, go_on


def test_a_minatar_game_equals_its_episodes():
    game, params = pytest.importorskip("gymnax").make("Breakout-MinAtar")
    step_env = quickly(game.step_env)

    def step(key, state, action):
        seen, state, reward, terminated, _ = step_env(key, state, action, params)
        return seen, state, reward, terminated, game.is_truncated(state, params)

    def policy(seen):
        return (jnp.argmax(seen[..., 0]) + 7 * seen.sum()).astype(int) % 3

    env = from_jax_env((game, params), policy=policy)
    check_against_whole_episodes(env, lambda key: game.reset(key, params), step, policy)


def test_gymnax_wrappers_still_act_and_the_last_observation_is_not_a_reset():
    gymnax = pytest.importorskip("gymnax")
    from gymnax.wrappers import purerl

    # It repeats the action 0 for ever, and so the pole falls within a dozen steps.
    cart = purerl.LogWrapper(purerl.StickyActionWrapper(gymnax.make("CartPole-v1")[0], 1.0))
    suite = wp.suite(from_jax_env(cart), contexts=4, branches=3, horizon=12)
    assert not np.ptp(suite.futures, axis=1).any()
    assert suite.terminated.any(-1).all()
    assert (np.abs(suite.futures[suite.terminated, 2]) > np.radians(12)).all()


def test_brax_equals_its_episodes_without_its_training_wrappers(monkeypatch):
    envs = pytest.importorskip("brax.envs")
    # Brax 0.14 checks a field that MuJoCo 4.2 has dropped. Only its slower "mjx" back end does not.
    monkeypatch.setattr("brax.io.mjcf.validate_model", lambda model: None)
    made = {"env_name": "inverted_pendulum", "backend": "spring"}

    def policy(seen):
        return jnp.full(1, 0.02)

    env = from_jax_env(envs.create(**made, episode_length=50, batch_size=2), policy=policy)
    assert env.episode_steps == 50
    loop = brax_loop(envs.get_environment(**made), 50)
    # Batched and single steps round differently, and speeds are differences of places.
    assert check_against_whole_episodes(env, *loop, policy, atol=2e-3).terminated.any()


def test_playground_loaded_for_warp_equals_its_episodes_and_can_be_scored_and_controlled():
    registry = pytest.importorskip("mujoco_playground").registry
    pytest.importorskip("warp")

    def policy(seen):
        return 0.5 - seen[:1]

    env = from_jax_env(registry.load("CartpoleSwingup"), policy=policy, episode_steps=60)
    assert "MJX's JAX back end" in env.notes[0]
    loop = brax_loop(registry.load("CartpoleSwingup", config_overrides={"impl": "jax"}), 60)
    # Batched and single steps round differently in float32.
    check_against_whole_episodes(env, *loop, policy, atol=1e-4)
    run = wp.evaluate(["oracle", "copy-last"], env, metrics="ade", bootstrap=99, **SIZES).scalars()
    assert run["Balance/oracle/ade"] == 0 < run["Balance/copy-last/ade"]
    mpc = wp.mpc("oracle", env, episodes=4, references="random").scalars()
    assert mpc["Balance/oracle/length"] == 60
    assert mpc["Balance/oracle/return"] > 2 * mpc["Balance/random/return"]


def test_craftax_equals_its_episodes_and_its_time_limit_is_no_death():
    make = pytest.importorskip("craftax.craftax_env").make_craftax_env_from_name
    plain = make("Craftax-Classic-Symbolic-v1", auto_reset=False)
    params = plain.default_params.replace(max_timesteps=12)

    @quickly
    def step(key, state, action):
        seen, state, reward, done, _ = plain.step(key, state, action, params)
        return seen, state, reward, False, done

    def policy(seen):
        return 1 + jnp.argmax(seen[-6:-2]) // 2 * 4

    resetting = make("Craftax-Classic-Symbolic-v1", auto_reset=True)
    env = from_jax_env(resetting, params=params, policy=policy)
    reset = quickly(lambda key: plain.reset(key, params))
    assert not check_against_whole_episodes(env, reset, step, policy, atol=1e-6).valid.all()


def test_the_commands_run_a_minatar_game_with_no_glue(cli):
    pytest.importorskip("gymnax")
    source, models = "gymnax:Breakout-MinAtar", ("--model", "oracle", "--model", "copy-last")
    sizes = ("--contexts", 8, "--metrics", "ade", "--bootstrap", 99)
    assert cli("run", "--benchmark", source, *models, *sizes, "--output", "run")[0] == 0
    sizes = ("--episodes", 4, "--steps", 40, "--references", "random")
    assert cli("mpc", "--env", source, "--model", "oracle", *sizes, "--output", "mpc")[0] == 0
    run, mpc = (wp.Result.load(folder).scalars() for folder in ("run", "mpc"))
    assert run["Breakout-MinAtar/oracle/ade"] == 0 < run["Breakout-MinAtar/copy-last/ade"]
    assert mpc["Breakout-MinAtar/oracle/return"] > mpc["Breakout-MinAtar/random/return"] + 1


def test_a_source_takes_params_and_names_the_nearest_id():
    pytest.importorskip("gymnax")
    pytest.importorskip("mujoco_playground")
    cart = playground_source("CartpoleSwingup", params={"episode_length": 70})
    assert (cart.name, cart.episode_steps, cart.notes) == ("CartpoleSwingup", 70, ())
    assert gymnax_source("CartPole-v1", params={"max_steps_in_episode": 7}).episode_steps == 7
    with pytest.raises(InputError, match="Did you mean 'Breakout-MinAtar'"):
        wp.suite("gymnax:Breakout-Minatar")
