"""`mpc` where the simulator has its own rewards and ends. tests/episodic.py has the rules."""

import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.control.config import resolve_mpc
from wamprobe_jax.control.sizes import with_defaults
from wamprobe_jax.simulation.generated import GeneratedBenchmark
from wamprobe_jax.storage.episodes import read_episodes

N, K, H, LIMIT = 6, 16, 4, 20
PLANNER = {"kind": "cem", "candidates": K, "horizon": H, "execute": 3, "iterations": 2}
SMALL = {"planner": PLANNER, "episodes": N, "references": "oracle"}


def episodes(result):
    return {model: own for _, model, own in read_episodes(result.folder / "episodes")}


def replayed(start, actions):
    """The rewards of one episode by the walk's rules, whether it fell, and where it ended."""
    x, rewards = float(start), []
    for move in actions[:LIMIT, 0] - (actions.dtype == np.int32):
        x += float(move)
        rewards.append(x - float(move) ** 2)
        if abs(x) >= 3:
            break
    return rewards, abs(x) >= 3, x


@pytest.fixture(scope="module")
def walks(episodic):
    class Counted(episodic.Walk):
        """Refuses to step an episode that has ended."""

        def rollout(self, state, actions):
            assert (np.abs(state[:, 0]) < 3).all()
            assert (state[:, 1] < 100 * LIMIT).all()
            assert actions.dtype == self.task.layout.action.dtype
            return super().rollout(state, actions)

    class Traced(episodic.Walk):
        traceable = True

        def rollout(self, state, actions):
            def step(now, action):
                now, reward, fell = episodic.true_step(now, action)
                flags = (fell, now[..., 1] >= 100 * LIMIT, now[..., 0] >= 3)
                return jnp.where((fell | flags[1])[..., None], jnp.nan, now), (now, reward, *flags)

            start = jnp.repeat(state[:, None], actions.shape[1], 1)
            steps = jax.lax.scan(step, start, jnp.moveaxis(actions, 2, 0))[1]
            states, *others = (jnp.moveaxis(x, 0, 2) for x in steps)
            return wp.EpisodeRollout(states, states, jnp.zeros(actions.shape[:2], bool), *others)

        def advance(self, state, actions):
            states, _, _, *others = (x[:, 0] for x in self.rollout(state, actions[:, None]))
            return wp.EpisodeAdvanced(states[:, -1], states, states == states, states, *others)

        def expert_actions(self, state, horizon):
            return jnp.ones((len(state), horizon, 1), self.task.layout.action.dtype)

    return Counted, Traced


@pytest.fixture(scope="module")
def played(episodic, walks, tmp_path_factory):
    model, folder = wp.from_jax(episodic.true_step, name="exact"), tmp_path_factory.mktemp("walk")
    options = {**SMALL, "references": ["behaviour", "oracle"], "output": folder / "run"}
    return wp.mpc(model, walks[0](discrete=True), **options)


def check_returns(result):
    for name, own in episodes(result).items():
        rewards, fell, x = zip(*map(replayed, own.states[:, 0, 0], own.actions), strict=True)
        assert not own.states[:, 0, 1].any()
        assert own.lengths.tolist() == list(map(len, rewards))
        assert own.terminated.tolist() == list(fell)
        assert own.successes.tolist() == [end >= 3 for end in x]
        padded = [np.pad(row, (0, LIMIT - len(row))) for row in rewards]
        np.testing.assert_allclose(own.rewards, padded, atol=1e-5)
        np.testing.assert_allclose(own.states[:, -1, 0], x, atol=1e-5)
        found = result.summary["results"]["walk"][name]
        assert (found["failure_count"], found["nan_scores"]) == (0, 0)
        means = {metric: entry["mean"] for metric, entry in found["metrics"].items()}
        assert means["return"] == pytest.approx(np.sum(padded) / N, rel=1e-5)
        assert means["length"] == pytest.approx(own.lengths.mean())
        assert means["success"] == pytest.approx(own.successes.mean())


def test_returns_are_the_environments_own_sums_and_stop_at_the_end(played):
    check_returns(played)
    stored = episodes(played)
    assert stored["random"].actions.dtype == np.int32
    assert stored["random"].terminated.sum() > 0
    assert len(set(stored["random"].lengths)) > 2


def test_an_exact_model_plans_by_its_rewards_and_ends_as_the_oracle_does(played):
    stored, found = episodes(played), played.summary["results"]["walk"]["exact"]
    np.testing.assert_array_equal(stored["exact"].actions, stored["oracle"].actions)
    assert (found["scores_from"], found["verdict"]["code"]) == ("predicted_rewards", "ranks")
    assert abs(found["metrics"]["exploitability"]["mean"]) < 1e-5


@pytest.mark.integration
def test_no_scorer_counts_the_steps_past_the_time_limit(episodic, walks, tmp_path):
    model, options = wp.from_jax(episodic.true_step, name="exact"), {"output": tmp_path / "run"}
    result = wp.mpc(model, walks[0](discrete=True), **SMALL, **options, steps=1)
    # A step pays x + move - move², so with one step left a move to the left only costs.
    for name in ("exact", "oracle"):
        own = episodes(result)[name]
        np.testing.assert_allclose(own.returns, own.states[:, 0, 0], atol=1e-6)
        assert result.scalars()[f"walk/{name}/exploitability"] == pytest.approx(0, abs=1e-6)


def test_with_no_policy_behaviour_is_left_out_and_the_report_says_why(played):
    assert list(played.summary["results"]["walk"]) == ["exact", "random", "oracle"]
    page = (played.folder / "report.html").read_text()
    assert "behaviour is left out, as it would only be random without --policy" in page
    assert "6 episodes of up to 20 steps" in page
    assert "success (own-flag)" in page


@pytest.mark.integration
def test_the_compiled_loop_plays_the_same_episodes(episodic, walks, played, tmp_path):
    model = wp.from_jax(episodic.true_step, name="exact")
    options = {**SMALL, "references": "random", "output": tmp_path / "run"}
    result = wp.mpc(model, walks[1](discrete=True), **options)
    assert result.summary["results"]["walk"]["exact"]["efficiency"]["compiled"]
    check_returns(result)
    for name, own in episodes(result).items():
        np.testing.assert_array_equal(own.actions, episodes(played)[name].actions)


def test_rescoring_reads_the_flag_the_return_and_no_step_after_the_end(played, tmp_path):
    criteria = [
        {"name": "rich", "value": "return", "above": 10},
        {"name": "paid", "value": "reward", "above": 1.5, "when": "held", "steps": 2},
        {"name": "lasted", "not": {"condition": "terminated"}},
        {"name": "left", "value": "x", "below": -1},
    ]
    (tmp_path / "criteria.yaml").write_text(json.dumps({"criteria": criteria}))
    found = wp.rescore(played.folder, tmp_path / "criteria.yaml").document["results"]["walk"]
    assert found["reproduced"] == {"episodes": 3 * N, "differing": 0}
    for name, own in episodes(played).items():
        rewards, fell, x = zip(*map(replayed, own.states[:, 0, 0], own.actions), strict=True)
        expected = {
            "own-flag": sum(end >= 3 for end in x),
            "rich": sum(sum(row) > 10 for row in rewards),
            "paid": sum(any(np.minimum(row[1:], row[:-1]) > 1.5) for row in rewards),
            "lasted": N - sum(fell),
            "left": sum(end < -1 for end in x),
        }
        rates = found["models"][name]["criteria"]
        assert {key: rate["successes"] for key, rate in rates.items()} == expected


def test_a_model_with_no_way_to_rank_is_refused_with_the_remedy(episodic):
    with pytest.raises(wp.UnsupportedCapabilityError, match=r"wp\.Transition.*--reward"):
        wp.mpc(wp.from_jax(lambda state, action: state), episodic.Walk(), **SMALL)


def test_a_wrong_shape_from_advance_is_named(episodic):
    class Flat(episodic.Walk):
        def advance(self, state, actions):
            moved = super().advance(state, actions)
            return moved._replace(rewards=moved.rewards.sum(1))

    with pytest.raises(wp.InputError, match=r"EpisodeAdvanced\.rewards as \[episodes, steps\]"):
        wp.mpc("oracle", Flat(discrete=True), **SMALL)


class Plain(wp.Model):
    """The true walk in NumPy, with NaN after its end, and where a move is to the `lost` side."""

    def __init__(self, step, dies_after=None, lost=None):
        self.capabilities = wp.Capabilities(
            "plain",
            gives_rewards=True,
            gives_termination=True,
            provenance=wp.Provenance(checkpoint_hash="plain"),
        )
        self.step, self.dies_after, self.lost, self.requests = step, dies_after, lost, []

    def predict_future(self, request):
        if len(self.requests) == self.dies_after:
            raise RuntimeError("out of order")
        self.requests.append(request)
        now, steps = np.repeat(request.observation.states[:, None, -1], K, 1), []
        for action in np.moveaxis(request.actions, 2, 0):
            now, reward, fell = self.step(now, action)
            steps.append((now, np.where(action[..., 0] == self.lost, np.nan, reward), fell))
            now = np.where(fell[..., None], np.nan, now)
        future, rewards, ends = (np.stack(x, 2)[:, None] for x in zip(*steps, strict=True))
        ids = request.context_ids, request.branch_ids
        return wp.Predictions(*ids, future, rewards=rewards, terminated=ends)


@pytest.mark.integration
def test_a_called_model_resumes_and_compares_with_a_traced_one(episodic, walks, played, tmp_path):
    env, options = walks[0](discrete=True), {**SMALL, "output": tmp_path / "run", "batch_size": 3}
    with pytest.raises(wp.InputError, match="out of order"):
        wp.mpc(Plain(episodic.true_step, dies_after=16), env, **options)
    result = wp.mpc(model := Plain(episodic.true_step), env, **options)
    assert result.metadata["resumed_episodes"] >= 3
    assert model.requests[0].context_ids.tolist() == [
        "walk-test-0/0",
        "walk-test-2/0",
    ]  # The check.
    assert model.requests[0].actions.dtype == model.requests[0].observation.past_actions.dtype
    assert model.requests[0].observation.visible[0, :, 0].tolist() == [False] * 3 + [True]
    assert all(np.isfinite(own.observation.states).all() for own in model.requests)
    assert result.summary["results"]["walk"]["plain"]["nan_scores"] == 0
    sides = {"model_a": "exact", "model_b": "plain", "metrics": ["return", "length", "success"]}
    rows = wp.compare(played, result, **sides).comparisons
    assert [(row["n"], row["difference"]) for row in rows] == [(N, 0)] * 3


@pytest.mark.integration
def test_a_reward_of_nan_is_never_preferred_and_ended_episodes_leave_the_batch(episodic, tmp_path):
    # It can score only moves that are not to the left, and a skipped step would cost nothing.
    def costly(state, action):
        after, _, fell = episodic.true_step(state, action)
        return after, np.full(fell.shape, -1.0), fell

    model, options = Plain(costly, lost=0), {**SMALL, "references": "random"}
    result = wp.mpc(model, episodic.Walk(discrete=True), **options, output=tmp_path / "run")
    own = episodes(result)["plain"]
    assert own.actions[np.arange(LIMIT) < own.lengths[:, None]].min() > 0
    assert result.summary["results"]["walk"]["plain"]["nan_scores"] > 0
    # Two rounds for each decision, and one for exploitability.
    sizes = [len(request.actions) for request in model.requests[:-1:2]]
    running = [(own.lengths > 3 * decision).sum() for decision in range(len(sizes))]
    assert len(sizes) == -(-own.lengths.max() // 3)
    assert all(0 < count <= size < 2 * count for count, size in zip(running, sizes, strict=True))


@pytest.mark.integration
def test_the_users_reward_the_baselines_and_every_reference_play(episodic, walks, tmp_path):
    def reward(state, action, next_state):
        return next_state[0] - action[0] ** 2, abs(next_state[0]) >= 3

    states_only = wp.from_jax(lambda *step: episodic.true_step(*step)[0], name="states")
    env = walks[0](policy=lambda observation: np.zeros(1))
    options = {"planner": PLANNER, "episodes": N, "output": tmp_path / "run"}
    result = wp.mpc(states_only, env, reward=reward, **options)
    check_returns(result)
    found = result.summary["results"]["walk"]
    assert list(found) == ["states", "random", "behaviour", "action-value", "oracle"]
    assert (found["states"]["scores_from"], found["states"]["verdict"]["code"]) == (
        "reward",
        "ranks",
    )
    assert abs(found["states"]["metrics"]["exploitability"]["mean"]) < 1e-5
    for env in walks:
        options = {**SMALL, "references": "random"}
        found = wp.mpc(["noisy-linear", "copy-last"], env(), **options).summary["results"]["walk"]
        assert [own["verdict"]["code"] for own in found.values()] == ["ranks", "unclear", "unclear"]


@pytest.mark.integration
def test_an_episode_that_goes_unstable_before_its_end_is_a_failure(episodic):
    class Fragile(episodic.Walk):
        def advance(self, state, actions):
            moved = super().advance(state, actions)
            is_lost = (moved.states[..., 0] < -1) & (moved.states[..., 1] < 400)
            return moved._replace(rewards=np.where(is_lost, np.nan, moved.rewards))

    result = wp.mpc("oracle", Fragile(discrete=True), **SMALL)
    rows = [row for row in result.per_context.to_pylist() if row["model"] == "random"]
    failed = [row["context_id"] for row in rows if row["return"] is None]
    found = result.summary["results"]["walk"]["random"]
    assert 0 < len(failed) < N
    assert [own["context_id"] for own in found["failures"]] == failed
    assert found["metrics"]["length"]["n"] == N - len(failed)


@pytest.mark.integration
def test_frames_alone_are_enough_and_are_not_stored(episodic, tmp_path):
    class Seen(episodic.Walk):
        """Its frames grow brighter with x."""

        poses_are_frames, cameras = True, {"eye": (8, 8)}

        @property
        def survey(self):
            return super().survey._replace(parts={}, observations=np.zeros((2, 0)))

        def _drawn(self, made, name):
            states = getattr(made, name)
            shade = (128 + 30 * np.nan_to_num(states[..., 0])).astype(np.uint8)
            frames = np.broadcast_to(shade[..., None, None, None], (*shade.shape, 8, 8, 3))
            hidden = {"visible": states[..., :0] > 0} if hasattr(made, "visible") else {}
            return made._replace(**{name: states[..., :0]}, poses=frames, **hidden)

        def _starts(self, *arguments):
            return self._drawn(super()._starts(*arguments), "history")

        def rollout(self, state, actions):
            return self._drawn(super().rollout(state, actions), "states")

        def advance(self, state, actions):
            return self._drawn(episodic.Walk(self.discrete).advance(state, actions), "states")

        def render(self, poses, camera, size):
            assert poses.dtype == np.uint8
            return poses

    options = {**SMALL, "output": tmp_path / "run"}
    result = wp.mpc("pixel-oracle", Seen(discrete=True), **options)
    own = episodes(result)["pixel-oracle"]
    assert (own.states.shape, own.poses) == ((N, LIMIT + 1, 0), None)
    found = result.summary["results"]["walk"]
    assert (found["pixel-oracle"]["scores_from"], found["pixel-oracle"]["verdict"]["code"]) == (
        "goal",
        "ranks",
    )
    assert wp.rescore(result.folder).document["results"]["walk"]["reproduced"]["differing"] == 0


@pytest.mark.integration
def test_the_report_reads_well_in_a_browser(played, page_faults):
    assert page_faults(played.folder / "report.html") == []


def test_an_environment_sizes_only_what_the_user_left_open(episodic):
    def sizes(planner="cem", **options):
        config = resolve_mpc("oracle", "pointmass", planner, **options)
        benchmark = GeneratedBenchmark("walk", (episodic.Walk(discrete=True),))
        config = with_defaults(config, [benchmark])
        return config.episodes, config.planner.horizon, config.planner.knots

    assert sizes(steps=1000) == (4, 64, 64)
    assert sizes(steps=1000, episodes=200, horizon=8, knots=2) == (200, 8, 2)
    assert sizes({"kind": "cem"}, steps=100) == (40, 8, 8)


def test_the_oracle_plans_where_there_are_only_frames(episodic):
    returns = []
    for world in (episodic.FilmedWalk(), episodic.Walk()):
        (results,) = wp.mpc("oracle", world, bootstrap=50, **SMALL).summary["results"].values()
        returns.append(results["oracle"]["metrics"]["return"]["mean"])
    assert returns[0] == pytest.approx(returns[1])
    assert returns[0] > 0
