"""Decision suites, against values that are worked out by hand or by brute force."""

import dataclasses
import itertools

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.toysim import PointMass

DECISIONS = {"branching": "decisions", "contexts": 32, "branches": 4, "horizon": 3}
QUICK = {"metrics": "decision_*,chance_regret", "bootstrap": 20}
EDGE, TIME_LIMIT = 3, 20


def walked(state, moves):
    """The return of tests/episodic.py's walk."""
    (x, count), total = state, 0
    for move in moves:
        x, count = x + move, count + 100
        total += x - move**2
        if abs(x) >= EDGE or count >= 100 * TIME_LIMIT:
            break
    return total


def for_each_candidate(suite, value):
    """`value(start, executed moves)` of a discrete walk."""
    moves = suite.actions[:, :, :2, 0] - 1
    pairs = zip(suite.initial.astype(float), moves.tolist(), strict=True)
    return np.array([[value(start, own) for own in each] for start, each in pairs])


@pytest.fixture(scope="module")
def planned(episodic):
    return wp.suite(episodic.Walk(discrete=True), continuation="oracle", **DECISIONS)


@pytest.fixture(scope="module")
def leftwards(episodic):
    class Leftwards(episodic.Walk):
        """Its policy stands still, unless it is right of 0."""

        has_behaviour = True

        def expert_actions(self, state, horizon):
            ahead = np.nan_to_num(state)[:, :1] - np.arange(horizon)[None]
            return np.int32(ahead <= 0)[..., None]

    return Leftwards


def test_a_value_is_the_executed_steps_and_the_best_continuation(planned):
    def best(start, executed):
        continuations = itertools.product((-1, 0, 1), repeat=3)
        return max(walked(start, [*executed, *rest]) for rest in continuations)

    assert planned.terminated.any()
    assert (planned.initial[:, 1] > 100 * (TIME_LIMIT - 5)).any()
    np.testing.assert_allclose(planned.values, for_each_candidate(planned, best), atol=1e-5)


def test_a_policy_continues_where_there_is_one_and_the_notes_say_so(leftwards):
    def followed(start, executed):
        moves = list(executed)
        for _ in range(3):
            moves.append(-1 if start[0] + sum(moves) > 0 else 0)
        return walked(start, moves)

    suite = wp.suite(leftwards(discrete=True), **DECISIONS)
    np.testing.assert_allclose(suite.values, for_each_candidate(suite, followed), atol=1e-5)
    assert "follow its expert or policy, in place of the oracle's" in suite.origin.info.notes[0]
    assert suite.origin.info.recipe["decisions"]["guides"][0]["continuation"] == "policy"


def test_an_expert_that_cannot_react_has_its_recorded_actions_replayed(episodic):
    class Recorded(episodic.Walk):
        """As LIBERO's does, it gives its actions with the start: left, right, still, and again."""

        has_behaviour = True

        def _random(self, keys, horizon):
            return np.tile(np.resize(np.int32([0, 2, 1]), horizon)[:, None], (len(keys), 1, 1))

        @property
        def expert_actions(self):
            raise AttributeError

    def replayed(start, executed):
        step = int(start[1]) // 100 + 2
        return walked(start, [*executed, *((-1, 1, 0)[(step + ahead) % 3] for ahead in range(3))])

    suite = wp.suite(Recorded(discrete=True), **DECISIONS)
    np.testing.assert_allclose(suite.values, for_each_candidate(suite, replayed), atol=1e-5)
    assert "recorded actions" in suite.origin.info.notes[0]


def test_contexts_lie_all_along_episodes_and_have_real_histories(leftwards):
    sizes = DECISIONS | {"contexts": 256}
    suite = wp.suite(leftwards(discrete=True), **sizes)
    steps, episodes = suite.initial[:, 1] / 100, suite.contexts.episodes
    assert np.unique(episodes, return_counts=True)[1].tolist() == [8] * 32
    for episode in set(episodes):
        assert sorted(steps[episodes == episode]) == list(range(4, TIME_LIMIT, 2))
    quarters = [f"progress {25 * (step // 5):.0f}-{25 * (step // 5) + 25:.0f}%" for step in steps]
    assert suite.contexts.phases.tolist() == quarters
    assert (np.diff(suite.history[..., 1]) == 100).all()
    np.testing.assert_allclose(
        np.diff(suite.history[..., 0]), suite.past_actions[..., 0] - 1, 0, 1e-6
    )
    # A context follows from the seed and its id alone.
    fewer = wp.suite(leftwards(discrete=True), **DECISIONS | {"contexts": 5})
    np.testing.assert_array_equal(fewer.values, suite.values[:5])
    # The policy's own plan is as often in one place as in another: 64 times, with an SD of 7.
    places = (suite.actions[:, :, :2] == 1).all((2, 3)).sum(0)
    assert places.sum() == 256
    assert places.min() > 40


def test_a_long_episode_is_covered_from_end_to_end(leftwards):
    class Endless(leftwards):
        episode_steps = 301

        def advance(self, state, actions):
            """It has no edge and no time limit of its own."""
            moves = np.stack(np.broadcast_arrays(actions[..., 0] - 1, 100), -1)
            states = np.float32(state[:, None] + moves.cumsum(1))
            seen, never = np.ones(states.shape, bool), np.zeros(moves.shape[:2], bool)
            return wp.EpisodeAdvanced(
                states[:, -1], states, seen, states, never + 0.0, *[never] * 3
            )

    suite = wp.suite(Endless(discrete=True), **DECISIONS | {"contexts": 256})
    steps = suite.initial[:, 1] / 100
    # Late contexts are rounded down to every 16th step.
    assert np.abs(np.sort(steps) - np.linspace(4, 301, 256)).max() < 20
    assert (np.diff(suite.history[..., 1]) == 100).all()


def test_an_episode_that_ends_before_a_history_is_replaced(leftwards):
    class Falling(leftwards):
        def expert_actions(self, state, horizon):
            """It walks off the edge if it is right of 0."""
            return np.repeat(1 + np.int32(np.nan_to_num(state)[:, None, :1] > 0), horizon, 1)

    suite = wp.suite(Falling(discrete=True), **DECISIONS)
    assert (suite.initial[:, 0] <= 0).all()
    assert len(set(suite.initial[:, 0])) == 32
    with pytest.raises(wp.InputError, match="before a decision with a history of 30 steps"):
        wp.suite(Falling(discrete=True, history=30), **DECISIONS | {"contexts": 1})


def test_the_metrics_follow_from_the_models_pick(planned, episodic):
    def generous(state, action):
        after, reward, fell = episodic.true_step(state, action)
        return wp.Transition(after, reward + 6.0 * (action[0] == 0), fell)

    result = wp.evaluate([wp.from_jax(generous), "action-only"], planned, **QUICK)
    found = result.summary["results"]["walk"]
    scores = planned.returns + 6 * ((planned.actions[..., 0] == 0) & planned.valid).sum(2)
    picks = scores > scores.max(1, keepdims=True) - 1e-4
    lost = planned.values.max(1, keepdims=True) - planned.values
    expected = {
        "decision_regret": lost.mean(1, where=picks),
        "decision_optimism": (scores - planned.returns).mean(1, where=picks),
        "chance_regret": lost.mean(1),
    }
    for name, each in expected.items():
        assert each.mean() > 0.1
        assert found["generous"]["metrics"][name]["mean"] == pytest.approx(each.mean(), abs=1e-5)
        for phase, metrics in found["generous"]["by_phase"].items():
            mean = each[planned.contexts.phases == phase].mean()
            assert metrics[name]["mean"] == pytest.approx(mean, abs=1e-5)
    assert "decision_regret" in found["action-only"]["metrics"]
    assert "scale of their own" in found["action-only"]["skipped"]["decision_optimism"]


def test_other_suites_do_not_list_the_metrics_as_skipped(cli):
    doctor = ("doctor", "--benchmark", "pointmass", "--model", "oracle")
    assert "decision_" not in cli(*doctor)[1]
    assert "give --branching decisions" in cli(*doctor, "--metrics", "decision_regret")[1]
    runs = cli(*doctor, "--branching", "decisions")[1].partition("will run")[2].partition("\n")[0]
    assert "decision_regret, decision_optimism" in runs


@dataclasses.dataclass(frozen=True)
class Unrewarded(PointMass):
    task = dataclasses.replace(PointMass.task, reward=None)


def test_what_cannot_be_valued_is_refused_with_the_reason(episodic, planned):
    walk = episodic.Walk(discrete=True)
    for benchmark, options, reason in (
        (Unrewarded(), {}, "by its reward, and pointmass has none"),
        ("libero-cf-mini", {}, "needs a simulator"),
        (dataclasses.replace(planned, values=None), {}, "needs a simulator"),
        (walk, {"continuation": "policy"}, "no expert or policy to continue with"),
        (walk, {"horizon": 2}, "only 9 different branches"),
        ("pointmass", {"spread": 0.1}, "takes no spread"),
        ("pointmass", {"branching": None, "continuation": "oracle"}, "Add --branching decisions"),
        (planned, {"branching": "families"}, "is a decision suite"),
    ):
        with pytest.raises(wp.InputError, match=reason):
            wp.suite(benchmark, **{"branching": "decisions", **options})


@pytest.mark.integration
def test_pointmass_values_are_near_the_best_that_its_actions_allow():
    suite = wp.suite("pointmass", branching="decisions")
    assert suite.actions.shape == (256, 16, 8, 2)
    gaps = np.abs(suite.futures[..., :2] - suite.initial[:, None, None, 2:4])
    # Each axis closes by up to 5 cm a step, whatever the other does.
    later = np.maximum(gaps[:, :, 1:2] - 0.05 * np.arange(1, 9)[None, None, :, None], 0)
    best = -np.linalg.norm(np.concatenate([gaps[:, :, :2], later], 2), axis=3).sum(2)
    assert (suite.values <= best + 1e-5).all()
    # The search falls short by a small part of what tells a context's candidates apart.
    assert (best - suite.values).mean() < 0.05 * np.ptp(best, axis=1).mean()
    distances = np.abs(suite.actions - np.median(suite.actions, 1, keepdims=True)).mean((2, 3))
    nearest, farthest = np.sort(distances, 1).mean(0)[[0, -1]]
    assert nearest < 0.05 * 2 / 3 < 0.3 < farthest
    assert np.ptp(distances.mean(0)) < 0.05


@pytest.mark.integration
def test_states_pixels_and_latents_are_scored_in_a_noisy_world():
    world = {"source": "pointmass", "options": {"noise": 0.1}}
    models = ["oracle", "pixel-oracle", "latent-oracle", "wrong-direction"]
    result = wp.evaluate(models, world, **DECISIONS | {"contexts": 16}, **QUICK)
    found = {name: own["metrics"] for name, own in result.summary["results"]["pointmass"].items()}
    chance = found["oracle"]["chance_regret"]["mean"]
    assert found.pop("wrong-direction")["decision_regret"]["mean"] > chance
    for metrics in found.values():
        assert metrics["decision_regret"]["mean"] < chance / 3
        # A tracker or a probe is off by a few millimetres at each of 3 steps.
        assert abs(metrics["decision_optimism"]["mean"]) < 0.01


@pytest.mark.integration
def test_cartpole_values_are_what_the_plain_environment_pays():
    gymnasium = pytest.importorskip("gymnasium")

    def policy(observation):
        return int(observation[2] > 0)

    with wp.from_gymnasium("CartPole-v1", policy=policy, processes=1) as env:
        suite = wp.suite(env, **DECISIONS | {"contexts": 12, "horizon": 8})
    plain, expected = gymnasium.make("CartPole-v1").unwrapped, np.zeros((12, 4))
    for n, k in np.ndindex(expected.shape):
        plain.reset(seed=0)
        plain.state = seen = suite.initial[n].astype(float)
        for step in range(10):
            action = int(suite.actions[n, k, step, 0]) if step < 2 else policy(seen)
            seen, reward, ended, _, _ = plain.step(action)
            expected[n, k] += reward
            if ended:
                break
    assert np.ptp(expected, axis=1).any()
    np.testing.assert_array_equal(suite.values, expected)
