"""Policies ranked inside a world model, against their ranking in the simulator."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import wamprobe_jax as wp
from wamprobe_jax.control.policies import Form, users_policies
from wamprobe_jax.core.errors import InputError, UnsupportedCapabilityError
from wamprobe_jax.simulation.rollout import WorldSimulator
from wamprobe_jax.toysim import PointMass

GAIN, STEPS, EPISODES = 0.075, 4, 4
SPEEDS = {"slow": 0.1, "middling": 0.3, "fast": 0.6}


def towards_goal(speed, xp=jnp):
    return lambda state: (
        speed
        * xp.subtract(state[2:4], state[:2])
        / xp.linalg.norm(xp.subtract(state[2:4], state[:2]))
    )


POLICIES = {name: towards_goal(speed) for name, speed in SPEEDS.items()}


def moving(share, name):
    return wp.from_jax(lambda state, action: state.at[:2].add(share * GAIN * action), name=name)


def study(model, benchmark="pointmass", policy=POLICIES, **options):
    sizes = {"episodes": EPISODES, "steps": STEPS, "bootstrap": 50} | options
    return wp.study("policy-evaluation", model=model, benchmark=benchmark, policy=policy, **sizes)


def values(result, model, column="in the model", measure="return"):
    rows = result.document["tables"]["values"]
    return [r[column]["mean"] for r in rows if (r["model"], r["measure"]) == (model, measure)]


def agreement(result, model):
    row = next(row for row in result.document["tables"]["agreement"] if row["model"] == model)
    return [row[name] and row[name]["mean"] for name in ("Pearson", "Spearman", "MMRV")]


def expected_returns(share):
    """Each step closes the distance by `share` of the true move, and no policy arrives."""
    start = np.asarray(wp.suite("pointmass", contexts=EPISODES, horizon=1).initial)
    distance = np.linalg.norm(start[:, :2] - start[:, 2:4], axis=1).mean()
    closed = share * GAIN * np.array(list(SPEEDS.values())) * sum(range(STEPS + 1))
    return closed - STEPS * distance


@pytest.mark.parametrize("changes", [False, True])
def test_a_stopped_study_resumes_unless_a_policy_has_changed(changes, tmp_path, caplog):
    def stop(what, done, total):
        if what == "mirrored":
            raise KeyboardInterrupt

    first = POLICIES | {"fast": towards_goal(0.61)} if changes else POLICIES
    with pytest.raises(KeyboardInterrupt):
        study(moving(-1, "mirrored"), policy=first, output=tmp_path, progress=stop)
    result = study(moving(-1, "mirrored"), output=tmp_path)
    assert values(result, "mirrored") == pytest.approx(expected_returns(-1), rel=1e-5)
    assert ("Reused 4 stored episodes in mirrored" in caplog.text) == (not changes)
    assert ("are stale" in caplog.text) == changes


def test_a_mirrored_model_reverses_the_ranking_by_the_known_amount():
    result = study(["oracle", moving(-1, "mirrored")])
    true = expected_returns(1)
    assert values(result, "oracle", "simulator") == pytest.approx(true, rel=1e-5)
    assert values(result, "mirrored") == pytest.approx(expected_returns(-1), rel=1e-5)
    assert agreement(result, "oracle") == pytest.approx([1, 1, 0], abs=1e-6)
    violation = (2 * (true[2] - true[0]) + true[2] - true[1]) / 3
    assert agreement(result, "mirrored") == pytest.approx([-1, -1, violation], rel=1e-4)
    assert "program: the simulator, oracle, mirrored" in result.outcome.notes[-1]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"policy": list(POLICIES.values())[:2]}, InputError, "from 3 to 256 policies, not 2"),
        ({"policy": [1, 2, 3]}, InputError, "A policy is a function"),
        ({"model": "latent-oracle"}, UnsupportedCapabilityError, "only latents"),
        ({"model": "random-scorer"}, UnsupportedCapabilityError, "predicts no future"),
        ({"model": "copy-last", "camera": "front"}, UnsupportedCapabilityError, "does not predict"),
        ({"camera": "frnt"}, InputError, "Did you mean 'front'"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(options, error, message):
    with pytest.raises(error, match=message):
        study(**{"model": "oracle", **options})


def test_a_policy_that_draws_from_numpy_is_not_frozen_by_a_trace():
    def rarely_moves(state):
        return jnp.ones(2) if np.random.random() < 0.01 else jnp.zeros(2)  # noqa: NPY002

    named = {"rare": rarely_moves, "jax": POLICIES["slow"]}
    assert list(users_policies(named, Form(WorldSimulator(PointMass()))).on_host) == ["rare"]


class Extrapolating(wp.Model):
    """On the host. It repeats the last motion in its history, whatever the action."""

    capabilities = wp.Capabilities("extrapolating", history=2, batch_limit=5)

    def predict_future(self, request):
        assert len(request.context_ids) <= 5
        before, now = np.moveaxis(np.asarray(request.observation.states), 1, 0)
        future = (2 * now - before)[:, None, None, None]
        return wp.Predictions(request.context_ids, request.branch_ids, future)


@pytest.mark.integration
def test_a_host_model_sees_its_own_predictions_and_never_the_simulator():
    policies = {name: towards_goal(speed, np) for name, speed in SPEEDS.items()}
    goal_mover = wp.from_jax(lambda x, a: x.at[:2].add(GAIN * a).at[2:4].set(x[:2]), name="mover")
    result = study([Extrapolating(), goal_mover], policy=policies)
    past = np.asarray(wp.suite("pointmass", contexts=EPISODES, horizon=1).history)
    now, drift = past[:, -1], past[:, -1, :2] - past[:, -2, :2]
    gaps = [now[:, :2] + step * drift - now[:, 2:4] for step in range(1, STEPS + 1)]
    coasting = -np.linalg.norm(gaps, axis=2).sum(0).mean()
    assert values(result, "extrapolating") == pytest.approx([coasting] * 3, rel=1e-5)
    assert agreement(result, "extrapolating")[:2] == [None, None]
    assert values(result, "mover") == pytest.approx(expected_returns(1), rel=1e-5)


@pytest.mark.integration
def test_a_models_rewards_count_by_its_chance_of_getting_that_far_and_nan_is_a_failure():
    def step(state, action):
        return wp.Transition(state, reward=jnp.linalg.norm(action), terminated=0.5)

    result = study([wp.from_jax(step), wp.from_jax(lambda x, a: x * jnp.nan, name="nan")])
    speeds = np.array(list(SPEEDS.values()))
    assert values(result, "step") == pytest.approx(speeds * (1 + 1 / 2 + 1 / 4 + 1 / 8), rel=1e-5)
    assert agreement(result, "nan") == [None] * 3
    assert result.failure_count == EPISODES


@pytest.mark.integration
@pytest.mark.parametrize("compiled", [True, False])
def test_a_baseline_edits_the_whole_episode_as_it_would_in_a_run(compiled):
    result = study("wrong-direction", compiled=compiled)
    assert values(result, "wrong-direction") == pytest.approx(expected_returns(-1), rel=1e-5)


@pytest.mark.integration
def test_frames_are_tracked_or_given_to_policies_that_take_them():
    def by_colour(speed):
        return lambda frame: np.full(2, speed * (frame.shape == (64, 64, 3)) * frame.mean() / 255)

    policies = {name: by_colour(speed) for name, speed in SPEEDS.items()}
    result = study(
        ["pixel-oracle", "pixel-copy-last", "pixel-action-agnostic"],
        policy=policies,
        camera="front",
    )
    assert agreement(result, "pixel-action-agnostic")[:2] == [None, None]
    # The tracker is right to about a millimetre at each step.
    true = values(result, "pixel-oracle", "simulator")
    assert values(result, "pixel-oracle") == pytest.approx(true, abs=STEPS * 0.002)
    assert values(result, "pixel-copy-last") == pytest.approx(
        [expected_returns(0)[0]] * 3, abs=0.01
    )


@pytest.mark.integration
def test_the_command_ranks_the_ladder_and_draws_it(cli, tmp_path, page_faults):
    models = ["--model=noisy-linear", "--benchmark=pointmass"]
    cli("study", "policy-evaluation", *models, "--episodes=8", "--output", tmp_path / "out")
    document = json.loads((tmp_path / "out" / "study.json").read_text())
    rows = [row for row in document["tables"]["values"] if row["measure"] == "return"]
    true, own = ([row[key]["mean"] for row in rows] for key in ("simulator", "in the model"))
    assert true[0] > true[1] > true[2] > true[-1]
    found = document["tables"]["agreement"][0]
    assert found["Pearson"]["mean"] == pytest.approx(scipy.stats.pearsonr(own, true)[0], abs=1e-5)
    assert found["Spearman"]["mean"] == pytest.approx(scipy.stats.spearmanr(own, true)[0], abs=1e-5)
    assert (tmp_path / "out" / "figures" / "1-noisy-linear-return.svg").exists()
    assert page_faults(tmp_path / "out" / "report.html") == []


@pytest.mark.integration
def test_in_gymnasium_the_users_reward_ends_episodes_as_the_environment_does():
    gymnasium = pytest.importorskip("gymnasium")
    physics = gymnasium.make("CartPole-v1").unwrapped

    class Exact(wp.Model):
        capabilities = wp.Capabilities("exact", history=1)

        def predict_future(self, request):
            after = []
            for state, action in zip(request.observation.states, request.actions, strict=True):
                physics.state, physics.steps_beyond_terminated = np.float64(state[-1]), None
                after.append(physics.step(int(action[0, 0, 0]))[0])
            future = np.array(after)[:, None, None, None]
            return wp.Predictions(request.context_ids, request.branch_ids, future)

    def reward(state, action, after):
        return 1.0, (abs(after[0]) > 2.4) | (abs(after[2]) > np.radians(12))

    policies = [lambda x: 0, lambda x: int(x[2] > 0), lambda x: int(x[2] + x[3] > 0)]
    with wp.from_gymnasium("CartPole-v1", processes=1) as env:
        with pytest.raises(UnsupportedCapabilityError, match="predicts no rewards"):
            study(Exact(), env, policies)
        result = study(Exact(), env, policies, steps=60, reward=reward)
        lengths = []
        for policy in policies:
            for episode in range(EPISODES):
                seen, _ = physics.reset(seed=env.reset_seed(f"CartPole-v1-test-{episode}"))
                steps, is_over = 0, False
                while steps < 60 and not is_over:
                    (seen, _, is_over, *_), steps = physics.step(policy(seen)), steps + 1
                lengths.append(steps)
    expected = np.reshape(lengths, (3, EPISODES)).mean(1)
    assert values(result, "exact", "simulator") == pytest.approx(expected)
    assert values(result, "exact") == pytest.approx(expected)


@pytest.mark.integration
def test_in_a_jax_environment_the_whole_episode_is_compiled():
    pytest.importorskip("gymnax")
    policies = [lambda x: 0, lambda x: (x[2] > 0) * 1, lambda x: (x[2] + x[3] > 0) * 1]
    counter = wp.from_jax(lambda x, a: wp.Transition(x, reward=1.0, terminated=0.0), name="counter")
    result = study(counter, "gymnax:CartPole-v1", policies, steps=20)
    assert values(result, "counter") == [20] * 3
    pushed, _, balanced = values(result, "counter", "simulator")
    assert 8 <= pushed <= 11 < balanced == 20
    assert "program: the simulator, counter" in result.outcome.notes[-1]


@pytest.mark.integration
def test_a_policy_gets_a_gymnasium_observation_in_its_own_form():
    spaces = pytest.importorskip("gymnasium.spaces")
    from wamprobe_jax.bridges.environments.host.observations import observation_of
    from wamprobe_jax.bridges.environments.host.worker.spaces import Observations

    parts = {
        "grid": spaces.Box(-1, 1, (2, 3), np.float64),
        "pair": spaces.Tuple([spaces.Discrete(4, start=-1), spaces.MultiDiscrete([2, 3])]),
        "image": spaces.Box(0, 255, (3, 16, 20), np.uint8),
    }
    space = spaces.Dict(parts, seed=0)
    sample, described = space.sample(), Observations(space)
    described.write(sample, row := np.zeros(described.size))
    again = observation_of(described.form, row, {"image": described.frames(sample)[0]})
    assert space.contains(again)
    jax.tree.map(np.testing.assert_array_equal, dict(sample), again)
