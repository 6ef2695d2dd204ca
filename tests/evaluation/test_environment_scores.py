"""Ranking and scoring where the simulator has its own rewards, and its episodes end."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.stats

import wamprobe_jax as wp

SIZES = {"contexts": 32, "horizon": 6}
QUICK = {"bootstrap": 50, "permutations": 50}
METRICS = "ade,cda,spearman,action_cost_spearman,reward_error,termination_*"


@pytest.fixture(scope="module")
def kept(episodic):
    return wp.suite(episodic.Walk(discrete=True), **SIZES)


def scored(model, suite, **options):
    result = wp.evaluate(model, suite, **{"metrics": METRICS, **QUICK, **options})
    (entry,) = result.summary["results"]["walk"].values()
    return {name: own["mean"] for name, own in entry["metrics"].items()}, entry


def mean_spearman(scores, returns):
    pairs = [(s, r) for s, r in zip(scores, returns, strict=True) if np.ptp(r) > 1e-4]
    # Rounded, since float32 sums that are equal may differ in their last bits.
    ranked = (
        scipy.stats.spearmanr(s.round(3), r.round(3))[0] if np.ptp(s) else 0 for s, r in pairs
    )
    return np.mean(list(ranked))


def walked(suite):
    """[N, K, H] places and rewards of walkers that never fall and have all the time they want."""
    moves = suite.actions[..., 0] - 1.0
    places = suite.initial[:, None, None, 0] + moves.cumsum(2)
    return places, places - moves**2


def test_a_suite_stops_at_a_fall_or_the_time_limit_and_only_a_fall_is_terminated(kept):
    places, rewards = walked(kept)
    fell = abs(places) >= 3
    in_time = kept.initial[:, None, None, 1] + 100 * np.arange(1, 7)[None, None] <= 2000
    valid = (fell.cumsum(2) - fell == 0) & in_time
    assert fell[valid].any()
    assert not in_time.all()
    np.testing.assert_array_equal(kept.valid, valid)
    np.testing.assert_array_equal(kept.terminated, fell & valid)
    np.testing.assert_allclose(kept.returns, (rewards * valid).sum(2), atol=1e-5)
    np.testing.assert_array_equal(kept.successes, (valid & (places >= 3)).any(2))
    assert kept.actions.dtype == kept.past_actions.dtype == np.int32


def test_transitions_are_the_valid_steps(episodic, kept):
    states, actions, *outcome = kept.transitions()
    assert len(states) == kept.valid.sum()
    for found, expected in zip(outcome, episodic.true_step(states, actions), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-6)


def test_a_model_that_knows_rewards_and_ends_ranks_perfectly(episodic, kept):
    means, entry = scored(wp.from_jax(episodic.true_step), kept)
    assert entry["scores_from"] == "predicted_rewards"
    assert means["spearman"] == means["termination_accuracy"] == 1
    assert means["reward_error"] == pytest.approx(0, abs=1e-6)
    assert means["termination_brier"] == 0
    in_time = kept.initial[:, None, None, 1] + 100 * np.arange(1, 7)[None, None] <= 2000
    costs = ((kept.actions[..., 0] != 0) & in_time).sum(2)
    assert means["action_cost_spearman"] == pytest.approx(mean_spearman(-costs, kept.returns))


def test_the_true_end_does_not_help_a_model_that_predicts_none(episodic, kept):
    def immortal(state, action):
        after, reward, _ = episodic.true_step(state, action)
        return wp.Transition(after, reward + 0.5, terminated=0.0)

    means, _ = scored(wp.from_jax(immortal), kept)
    in_time = kept.initial[:, None, None, 1] + 100 * np.arange(1, 7)[None, None] <= 2000
    expected = mean_spearman((walked(kept)[1] * in_time).sum(2), kept.returns)
    assert means["spearman"] == pytest.approx(expected, abs=1e-5)
    assert means["spearman"] < 0.99
    assert means["reward_error"] == pytest.approx(0.5)
    assert means["termination_accuracy"] == 0.5
    by_branch = kept.terminated.sum(2) / kept.valid.sum(2)
    assert means["termination_brier"] == pytest.approx(by_branch.mean())


def _in_jax(state, action, after):
    return after[0] - (after[0] - state[0]) ** 2, abs(after[0]) >= 3


def _in_python(state, action, after):
    return float(after[0]) - (0 if action[0] == 1 else 1), bool(abs(after[0]) >= 3)


@pytest.mark.parametrize("reward", [_in_jax, _in_python])
def test_the_users_reward_of_a_transition_ranks_a_model_that_has_none(episodic, kept, reward):
    model = wp.from_jax(lambda state, action: episodic.true_step(state, action)[0], name="states")
    means, entry = scored(model, kept, reward=reward, metrics="spearman")
    assert (means["spearman"], entry["scores_from"]) == (pytest.approx(1, abs=0.02), "reward")


def test_with_no_reward_ranking_is_skipped_with_the_remedy(kept):
    model = wp.from_jax(lambda state, action: state, name="still")
    means, entry = scored(model, kept, metrics="ade,spearman")
    assert "wp.Transition" in entry["skipped"]["spearman"]
    assert "(state, action, next_state)" in entry["skipped"]["spearman"]
    # The survey's two observations have the spreads 2 and 500.
    errors = np.linalg.norm((kept.futures - kept.initial[:, None, None]) / [[[[2, 500]]]], axis=3)
    assert means["ade"] == pytest.approx(((errors * kept.valid).sum(2) / kept.valid.sum(2)).mean())
    assert entry["metrics"]["ade"]["unit"] == "training SD"
    with pytest.raises(wp.InputError, match="must return one reward"):
        scored(model, kept, reward=lambda state, action, after: after, metrics="spearman")


def test_a_logit_is_no_probability_of_ending(episodic, kept):
    def logits(state, action):
        return episodic.true_step(state, action)._replace(terminated=-4.0)

    assert {own["kind"] for own in scored(wp.from_jax(logits), kept)[1]["failures"]} == {
        "termination"
    }


def test_the_baselines_read_rightly_on_an_environment(episodic):
    result = wp.evaluate(None, episodic.Walk(discrete=True), **SIZES, **QUICK, metrics=METRICS)
    means = result.scalars()
    assert means["walk/oracle/spearman"] == means["walk/oracle/termination_accuracy"] == 1
    assert means["walk/action-agnostic/spearman"] == means["walk/copy-last/spearman"] == 0
    assert means["walk/wrong-direction/cda"] < -0.9
    assert means["walk/action-only/spearman"] == means["walk/oracle/action_cost_spearman"]
    assert all(type(value) is float for value in means.values())


def test_a_new_checkpoint_on_a_kept_suite_simulates_and_compiles_nothing(episodic):
    walk, compiled = episodic.Walk(discrete=True), []
    suite = wp.suite(walk, **SIZES)

    def checkpoint(gain, bias):
        weights = np.array([bias, 0], np.float32)
        step = lambda p, s, a: s + weights + jnp.array([1, 0]) * p * (a[0] - 1)  # noqa: E731
        return wp.from_jax(step, params=np.float32(gain), name="net")

    def listen(event, seconds, **_):
        compiled.extend([event] * ("backend_compile" in event))

    first, _ = scored(checkpoint(0.5, 0.3), suite)
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        (second, _), (third, _) = (scored(checkpoint(1, bias), suite) for bias in (0.3, 0))
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert (compiled, walk.rollouts) == ([], 1)
    assert first["ade"] > second["ade"] > third["ade"]
    assert third == scored(checkpoint(1, 0), walk, **SIZES)[0]


def test_a_suite_is_known_by_its_arrays_and_refuses_what_it_cannot_change(kept):
    def identity(suite, **options):
        summary = wp.evaluate("oracle", suite, metrics="ade", **QUICK, **options).summary
        return summary["benchmarks"]["walk"]["identity"]

    assert identity(kept) == identity(kept, horizon=6, contexts=32)
    assert identity(kept) != identity(dataclasses.replace(kept, futures=kept.futures + 1))
    with pytest.raises(wp.InputError, match="already simulated, so its horizon cannot be set"):
        identity(kept, horizon=3)
    with pytest.raises(wp.InputError, match="has 32 contexts"):
        identity(kept, contexts=33)
    with pytest.raises(wp.InputError, match="counted twice"):
        identity(kept.take(np.array([0, 0])))


def test_objects_in_a_benchmarks_options_arrive_unchanged(episodic, tmp_path):
    given, field = [], wp.Field("both", 2)

    def make(fields, extra):
        given.append((fields, extra))
        return episodic.Walk(discrete=True, fields=fields)

    extra = np.arange(3)
    entry = {"source": make, "options": {"fields": [field], "extra": extra}}
    result = wp.evaluate("oracle", entry, **SIZES, **QUICK, metrics="ade", output=tmp_path, step=7)
    assert given[0][0][0] is field
    assert given[0][1] is extra
    assert "<Field from Python>" in (tmp_path / "resolved_config.yaml").read_text()
    assert wp.Result.load(result.folder).metadata["step"] == 7


def test_the_history_is_as_long_as_a_model_declares_and_never_padding(episodic, kept):
    seen = []

    class Looking(wp.Model):
        capabilities = wp.Capabilities("looking", future="none", scores_actions=True, history=7)

        def score_actions(self, request):
            seen.append(request.observation)
            scores = np.zeros((len(request.context_ids), 1, len(request.branch_ids)))
            return wp.Scores(request.context_ids, request.branch_ids, scores)

    scored(Looking(), episodic.Walk(discrete=True), **SIZES, metrics="spearman")
    assert seen[0].visible.all()
    np.testing.assert_array_equal(np.diff(seen[0].states[:, :, 1]), np.full((32, 6), 100))
    with pytest.raises(wp.InputError, match="an environment with history=7"):
        scored(Looking(), kept)


def test_the_actions_cost_is_measured_from_the_no_op_and_matches_a_model_of_it(episodic):
    model = wp.from_jax(lambda s, a: wp.Transition(s, -((a[0] - 1) ** 2)), name="cost")
    walk = episodic.Walk(discrete=True, no_op=1)
    means = wp.evaluate([model, "action-only"], walk, **SIZES, **QUICK, metrics=METRICS).scalars()
    assert means["walk/cost/spearman"] == means["walk/action-only/spearman"]
    assert means["walk/cost/spearman"] == means["walk/cost/action_cost_spearman"]


@pytest.mark.parametrize("ends", [None, False])
def test_a_branch_that_is_cut_short_gives_no_ranking_away(kept, ends):
    """As where a simulator truncates by the state, or a file has no `terminated`."""
    paid = kept.valid.astype(np.float32)
    terminated = None if ends is None else np.zeros_like(kept.valid)
    suite = dataclasses.replace(kept, rewards=paid, returns=paid.sum(2), terminated=terminated)
    model = wp.from_jax(lambda state, action: wp.Transition(state, 1.0), name="constant")
    assert scored(model, suite, metrics="spearman")[0] == {"spearman": 0}


def test_the_goal_gives_no_ranking_away_to_frames_that_ignore_the_action(episodic):
    walk = episodic.FilmedWalk(discrete=True)
    assert scored("pixel-action-agnostic", walk, **SIZES, metrics="spearman")[0] == {"spearman": 0}


@pytest.mark.parametrize("end", [-4.0, np.nan])
def test_the_end_from_a_users_reward_is_checked(kept, end):
    model = wp.from_jax(lambda state, action: state, name="still")
    entry = scored(model, kept, reward=lambda s, a, after: (s[0], end), metrics="spearman")[1]
    assert (entry["failure_count"], entry["failures"][0]["kind"]) == (32, "termination")


def test_a_proposal_is_judged_by_the_environments_rewards_up_to_its_own_end(episodic, kept):
    class Rightwards(wp.Model):
        capabilities = wp.Capabilities("right", takes_actions=False, proposes_actions=True)
        choice = 2.0

        def predict_action(self, request):
            return wp.Proposal(request.context_ids, np.full((32, 1, 6, 1), self.choice))

        def predict_future(self, request):
            steps = np.arange(1, 7)[:, None] * [1, 100]
            future = request.observation.states[:, None, None, -1:] + steps[None, None, None]
            return wp.Predictions(request.context_ids, request.branch_ids, future)

    names, walk = "own_action_consistency,executed_*,chunk_continuity", episodic.Walk(discrete=True)
    means, _ = scored(Rightwards(), walk, **SIZES, metrics=names)
    places = kept.initial[:, :1] + np.arange(1, 7)[None]
    valid = (places < 4) & (kept.initial[:, 1:] + 100 * np.arange(1, 7)[None] <= 2000)
    assert means["own_action_consistency"] == pytest.approx(0, abs=1e-6)
    assert means["executed_return"] == pytest.approx(((places - 1) * valid).sum(1).mean(), 1e-5)
    assert means["executed_success"] == (valid & (places >= 3)).any(1).mean()
    assert means["chunk_continuity"] == 0
    Rightwards.choice = 1.5
    assert scored(Rightwards(), walk, **SIZES, metrics=names)[1]["failures"][0]["kind"] == "choice"


@pytest.mark.integration
def test_every_metric_runs_on_discrete_actions(episodic):
    means, entry = scored("noisy-linear", episodic.Walk(discrete=True), **SIZES, metrics="all")
    assert (entry["failure_count"], means["afcc_gap"]) == (0, pytest.approx(0, abs=0.1))
    assert entry["skipped"]["afcc_family_accuracy"] == "all branches are of one family"


@pytest.mark.integration
def test_mpc_does_not_resume_what_another_closure_scored(episodic, tmp_path):
    def plan(sign, **options):
        model = wp.from_jax(lambda s, a: episodic.true_step(s, a)[0], name="states")
        sizes = {"episodes": 2, "steps": 2, "horizon": 2, "candidates": 8, "references": "random"}
        reward = lambda state, action, after: sign * after[0]  # noqa: E731
        result = wp.mpc(model, episodic.Walk(), reward=reward, output=tmp_path, **sizes, **options)
        return result.scalars()["walk/states/return"]

    first = plan(1)
    with pytest.raises(wp.InputError, match="may not come out the same again"):
        plan(-1)
    assert plan(-1, overwrite=True) < first


def test_fields_that_are_named_like_the_parts_go_by_name_or_are_refused(episodic):
    swapped = {"count": {"size": 1, "role": "setting"}, "x": {"size": 1, "role": "effector"}}
    fields = episodic.Walk(fields=swapped).task.layout.fields
    assert [(own.name, own.role) for own in fields] == [("x", "effector"), ("count", "setting")]
    with pytest.raises(wp.InputError, match="Give the fields in this order"):
        wp.suite(episodic.Walk(fields=[wp.Field("count"), wp.Field("x")]))


@pytest.mark.parametrize(
    ("benchmark", "remedy"),
    [("Hopper-v5", "gym:Hopper-v5"), ("gymnasium:Ant-v5", "gym:Ant-v5"), (object(), "from_gym")],
)
def test_an_environment_without_its_adapter_is_told_of_it(benchmark, remedy):
    with pytest.raises(wp.InputError, match=remedy):
        wp.suite(benchmark)
