"""Goals from data, on a line where every distance follows from arithmetic."""

import numpy as np
import pytest
from scipy.stats import binomtest

import wamprobe_jax as wp
from wamprobe_jax.control.goals import GoalSimulator
from wamprobe_jax.simulation.contexts import world_keys

gymnasium = pytest.importorskip("gymnasium")
SMALL = {"goal_steps": 5, "candidates": 32, "iterations": 4, "spread": 1.0, "bootstrap": 200}


def line(limit=None, edge=np.inf):
    class Line(gymnasium.Env):
        observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (1,))
        action_space = gymnasium.spaces.Box(-1, 1, (1,))
        render_mode = "rgb_array"

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            self.state = np.zeros(1, np.float32)
            return self.state.copy(), {}

        def step(self, action):
            self.state = self.state + action
            return self.state.copy(), -5.0, bool(self.state[0] > edge), False, {}

        def render(self):
            return np.full((16, 16, 3), np.clip(100 + 8 * self.state[0], 0, 255), np.uint8)

    return gymnasium.wrappers.TimeLimit(Line(), limit) if limit else Line()


def episode(speed, steps=12):
    return {"actions": np.full((steps, 1), speed), "obs": speed * np.arange(steps + 1.0)[:, None]}


@pytest.fixture(scope="module")
def logged():
    """Eight starts that stay where they are, and eight with a goal 2.5 m on."""
    log, options = [episode(0.0), episode(0.5)], {"unit": "m", "render": 16, "processes": 1}
    with wp.from_gymnasium(line, make={"limit": 12}, stored=log, **options) as env:
        yield env


class Latent(wp.Model):
    """Its latent is twice the position. Its own scores would lead it away from every goal."""

    def __init__(self, inputs):
        self.capabilities = wp.Capabilities(
            inputs, future="latents", inputs=(inputs,), history=1, scores_actions=True
        )

    def encode(self, seen):
        if seen.states is not None:
            return 2 * np.asarray(seen.states)
        return (seen.frames["render"][:, :, 0, 0, :1] - 100.0) / 4

    def predict_future(self, request):
        now = self.encode(request.observation)[:, None, -1:]
        future = now + 2 * np.cumsum(request.actions, axis=2)
        return wp.Predictions(request.context_ids, request.branch_ids, future[:, None])

    def score_actions(self, request):
        scores = -np.sum(request.actions, axis=(2, 3))[:, None]
        return wp.Scores(request.context_ids, request.branch_ids, scores)


def drawn(simulator, count):
    numbers = np.arange(count)
    keys = world_keys(simulator.task, "test", numbers, 0)[:, :2]
    return simulator.starts(keys, "test", numbers, 3), simulator.floors(keys, "test", numbers)


def test_every_logged_start_with_a_goal_comes_once(logged):
    simulator = GoalSimulator(logged, 5, 10, 0.5)
    assert simulator.max_contexts("test") == 16
    starts, floors = drawn(simulator, 16)
    pairs = np.column_stack([starts.history[:, -1], starts.state.goals.states])
    expected = [[0, 0]] * 8 + [[step / 2, step / 2 + 2.5] for step in range(8)]
    assert sorted(pairs.tolist()) == expected
    assert floors.starts_solved.tolist() == (pairs[:, 1] == 0).tolist()
    assert (starts.state.goals.poses[:, 0] == 100 + 8 * pairs[:, 1]).all()
    reseeded = drawn(GoalSimulator(logged, 5, 10, 0.5, seed=1), 16)[0]
    assert (reseeded.history != starts.history).any()
    # The time limit of 12 starts anew, however late in its episode a start is.
    assert not simulator.rollout(starts.state, np.zeros((16, 1, 10, 1))).truncated.any()


@pytest.mark.integration
def test_models_of_each_kind_reach_the_goals_and_a_reversed_one_does_not(logged):
    models = [
        wp.from_jax(lambda state, action: state + action, name="right"),
        wp.from_jax(lambda state, action: state - action, name="reversed"),
        Latent("state"),
        Latent("pixels"),
    ]
    references = ["oracle", "behaviour", "action-value"]
    result = wp.mpc(models, logged, goals=True, goal_tolerance=0.5, references=references, **SMALL)
    (results,), (benchmark,) = (result.summary[key].values() for key in ("results", "benchmarks"))
    for name in ("right", "state", "pixels", "oracle", "behaviour"):
        entry = results[name]["metrics"]["success_if_unsolved"]
        assert (name, entry["mean"], entry["n"]) == (name, 1, 8)
    assert results["reversed"]["metrics"]["success_if_unsolved"]["mean"] == 0
    assert not results["pixels"]["privileged"]
    assert "action-value" not in results
    solved = benchmark["goals"]["starts_solved"]
    assert (benchmark["episodes"], benchmark["steps"], solved["mean"]) == (16, 10, 0.5)
    assert solved["ci"] == pytest.approx(tuple(binomtest(8, 16).proportion_ci()), abs=1e-6)


@pytest.mark.integration
def test_a_recorded_episode_lasts_until_its_goal_and_leaves_the_budget():
    options = {"policy": lambda seen: np.ones(1), "unit": "m", "history": 1, "processes": 1}
    # The goal must come before the edge at step 15, or a budget of 12 before the limit of 20.
    for edge, latest in ((14.5, 9), (np.inf, 8)):
        with wp.from_gymnasium(line, make={"limit": 20, "edge": edge}, **options) as env:
            simulator = GoalSimulator(env, 5, 12, None)
            starts, _ = drawn(simulator, 60)
            assert (starts.state.goals.states - starts.history[:, -1] == 5).all()
            assert (starts.history.max(), simulator.tolerance) == (latest, 5 / 4)
    with env, pytest.raises(wp.InputError, match="Lower --goal-steps"):
        drawn(GoalSimulator(env, 21, 2, 1.0), 1)


@pytest.mark.integration
def test_the_random_floor_is_that_of_uniform_actions():
    options = {"policy": lambda seen: np.ones(1), "unit": "m", "history": 1, "processes": 1}
    with wp.from_gymnasium(line, make={"limit": 4}, **options) as env:
        # One uniform step in [-1, 1] comes within 0.5 of a goal 1 away a quarter of the time.
        floors = drawn(GoalSimulator(env, 1, 1, 0.5), 200)[1]
    assert binomtest(int(floors.random_actions.sum()), 200, 0.25).pvalue > 0.001
    assert not floors.starts_solved.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"goal_steps": 5}, "Add --goals"),
        ({"goals": True, "goal_tolerance": 0}, "tolerance"),
        ({"goals": 3}, "a file of episodes"),
        ({"goals": True, "ranking": "states"}, "leave out --ranking"),
        ({"goals": True, "goal_steps": 13}, "the longest has 12"),
        ({"goals": True, "goal_steps": 5, "episodes": 17}, "16 stored starts"),
    ],
)
def test_bad_options_are_named(logged, options, message):
    with pytest.raises(wp.InputError, match=message):
        wp.mpc("oracle", logged, **options)


def test_a_toy_and_a_model_with_no_future_are_refused(logged):
    with pytest.raises(wp.InputError, match="has a goal of its own"):
        wp.mpc("oracle", "pointmass", goals=True)
    with pytest.raises(wp.UnsupportedCapabilityError, match="predicts no future"):
        wp.mpc("random-scorer", logged, goals=True, goal_tolerance=1, **SMALL)
