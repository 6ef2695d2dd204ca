import dataclasses
import json
import os

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import wamprobe_jax as wp
from wamprobe_jax.storage.episodes import read_episodes

PLANNER = {"kind": "shooting", "candidates": 16, "horizon": 3, "execute": 2, "warm_start": False}
SMALL = {"planner": PLANNER, "episodes": 12, "steps": 15, "references": "oracle"}


def step(state, action):
    return state.at[:2].set(jnp.clip(state[:2] + 0.075 * action, 0, 1))


class Plain(wp.Model):
    """The true point mass in NumPy, so it is called in turn."""

    def __init__(self, dies_after=None, **declared):
        provenance = wp.Provenance(checkpoint_hash="plain")
        self.capabilities = wp.Capabilities("plain", provenance=provenance, **declared)
        self.requests, self.dies_after = [], dies_after

    def predict_future(self, request):
        if len(self.requests) == self.dies_after:
            raise RuntimeError("out of order")
        self.requests.append(request)
        state = np.repeat(request.observation.states[:, None, -1], request.actions.shape[1], 1)
        future = []
        for action in np.moveaxis(request.actions, 2, 0):
            state = state.copy()
            state[..., :2] = np.clip(state[..., :2] + np.float32(0.075) * action, 0, 1)
            future.append(state)
        stride = self.capabilities.actions_per_frame
        frames = np.stack(future[stride - 1 :: stride], 2)[:, None]
        return wp.Predictions(request.context_ids, request.branch_ids, frames)


def episodes(folder):
    return {model: own for _, model, own in read_episodes(folder / "episodes")}


def column(result, model, name="return"):
    rows = result.per_context.to_pylist()
    return np.array([row[name] for row in rows if row["model"] == model], float)


@pytest.fixture(scope="module")
def played(tmp_path_factory):
    plain, folder = Plain(), tmp_path_factory.mktemp("mpc") / "run"
    options = {**SMALL, "references": ["behaviour", "action-value", "oracle"], "output": folder}
    return wp.mpc([wp.from_jax(step, name="<b>exact"), plain], "pointmass", **options), plain


def test_exact_models_act_as_the_oracle_does_whether_compiled_or_called_in_turn(played):
    result, plain = played
    models = result.summary["results"]["pointmass"]
    assert list(models) == ["<b>exact", "plain", "random", "behaviour", "action-value", "oracle"]
    assert [models[name]["efficiency"]["compiled"] for name in ("<b>exact", "plain")] == [
        True,
        False,
    ]
    stored = episodes(result.folder)
    for name in ("<b>exact", "plain"):
        np.testing.assert_allclose(stored[name].actions, stored["oracle"].actions, atol=1e-5)
        assert abs(models[name]["metrics"]["exploitability"]["mean"]) < 1e-5
        assert models[name]["verdict"]["sentence"] == "controls better than random choice"
    # One batched call for each of 8 decisions, and one for exploitability.
    assert [request.actions.shape for request in plain.requests] == [(12, 16, 3, 2)] * 9


def test_stored_episodes_follow_the_physics_to_the_limit_and_give_the_summary(played):
    result, _ = played
    stored, models = episodes(result.folder), result.summary["results"]["pointmass"]
    starts = wp.suite("pointmass", contexts=12)
    for name, own in stored.items():
        assert own.states.shape == (12, 16, 5)
        np.testing.assert_array_equal(own.ids, starts.contexts.ids)
        np.testing.assert_allclose(own.states[:, 0], starts.initial, atol=1e-6)
        moved = np.clip(own.states[:, :-1, :2] + 0.075 * own.actions, 0, 1)
        np.testing.assert_allclose(own.states[:, 1:, :2], moved, atol=1e-6)
        distances = np.linalg.norm(own.states[:, 1:, :2] - own.states[:, 1:, 2:4], axis=2)
        won, metrics = int((distances[:, -1] < own.states[:, 0, 4]).sum()), models[name]["metrics"]
        assert metrics["return"]["mean"] == pytest.approx(-distances.sum(1).mean(), rel=1e-5)
        assert metrics["success"]["ci"] == pytest.approx(stats.binomtest(won, 12).proportion_ci())
        assert metrics["success"]["criterion"] == "in-goal"
        for other, metric in (("random", "utility_gain"), ("oracle", "utility_gain_over_oracle")):
            gain = (own.returns - stored[other].returns).mean()
            assert metrics[metric]["mean"] == pytest.approx(gain, abs=1e-5)
        cost = models[name]["efficiency"]
        spent = cost["seconds_per_decision"] * 8 * 12
        assert cost["seconds_per_success"] == (pytest.approx(spent / won) if won else None)
    assert models["behaviour"]["metrics"]["utility_gain"]["ci"][0] > 0
    # It sees no state, so in every episode it heads the same way.
    headings = stored["action-value"].actions.mean(1)
    assert headings.std(0).max() < 0.6 * stored["oracle"].actions.mean(1).std(0).min()


def test_a_model_sees_the_history_that_the_robot_lived(played):
    result, plain = played
    own, seen = episodes(result.folder)["plain"], plain.requests[3].observation
    np.testing.assert_array_equal(seen.states, own.states[:, 3:7])
    np.testing.assert_array_equal(seen.past_actions, own.actions[:, 3:6])
    assert plain.requests[3].privileged is None
    assert len({request.seeds[0, 0] for request in plain.requests[:8]}) == 8


@pytest.mark.integration
def test_the_report_reads_well_in_a_browser_and_a_notebook(played, page_faults):
    result, _ = played
    shown = result._repr_html_()
    assert "&lt;b&gt;exact</td>" in shown
    assert "success (in-goal)</th>" in shown
    assert page_faults(result.folder / "report.html") == []


def test_the_report_escapes_names_and_other_commands_know_the_folder(played, cli):
    folder = played[0].folder
    page = (folder / "report.html").read_text()
    assert "<b>exact" not in page
    assert page.count("<title>An episode under &lt;b&gt;exact</title>") == 3
    assert "success (in-goal)" in page
    code, out, _ = cli("report", folder)
    assert (code, len(out.split())) == (0, 4)
    assert "closed-loop run has no card" in cli("report", folder, "--format", "card")[2]
    assert "to `mpc`" in cli("run", "--config", folder / "resolved_config.yaml")[2]


def test_two_planners_compare_on_the_same_episodes(played, cli, tmp_path):
    first, planner = played[0], PLANNER | {"candidates": 2, "horizon": 2}
    second = wp.mpc(Plain(), "pointmass", **SMALL | {"planner": planner}, output=tmp_path / "b")
    starts = (episodes(own.folder)["plain"].states[:, 0] for own in (first, second))
    np.testing.assert_array_equal(*starts)
    assert cli("compare", first.folder, second.folder, "--output", tmp_path / "out")[0] == 0
    document = json.loads((tmp_path / "out/comparison.json").read_text())
    rows = {row["metric"]: row for row in document["pairs"][0]["comparisons"]}
    assert (document["kind"], list(rows)) == ("mpc", ["success", "return", "exploitability"])
    assert "planner.candidates is 16 against 2" in document["notes"][-1]
    change = column(second, "plain") - column(first, "plain")
    assert rows["return"]["difference"] == pytest.approx(change.mean(), rel=1e-5)
    assert rows["return"]["effect_size"] == pytest.approx(change.mean() / change.std(ddof=1), 1e-4)
    assert rows["return"]["outcome"] == "worse"
    won = column(second, "plain", "success") - column(first, "plain", "success")
    exact = stats.binomtest(int((won > 0).sum()), np.count_nonzero(won))
    assert rows["success"]["p"] == pytest.approx(exact.pvalue)
    page = (tmp_path / "out/comparison.html").read_text()
    assert "12 episodes" in page
    assert "Unstable: 0 in a" in page
    assert "not installed" not in page


def test_equal_successes_still_have_an_interval_and_several_seeds_are_crossed(played):
    result, sides = played[0], {"model_a": "plain", "model_b": "oracle", "metrics": "success"}
    (row,) = wp.compare(result, result, **sides).comparisons
    # Bonett and Price add one disagreement each way to the 12 pairs.
    assert row["ci"] == pytest.approx(stats.norm.ppf([0.025, 0.975]) * np.sqrt(2) / 14)
    seeds = wp.compare(result, [result, dataclasses.replace(result, folder=None)], **sides)
    assert (seeds.document["test"], seeds.comparisons[0]["difference"]) == ("crossed bootstrap", 0)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("changes", "message"),
    [({"seed": 1}, "seed is 0 against 1"), ({"steps": 4}, "time limit is 15 against 4")],
)
def test_other_episodes_do_not_pair(played, changes, message):
    with pytest.raises(wp.InputError, match=message):
        wp.compare(played[0], wp.mpc(Plain(), "pointmass", **SMALL | changes))


@pytest.mark.integration
def test_a_stopped_run_resumes_with_the_same_numbers_at_another_batch_size(played, tmp_path):
    options = {**SMALL, "references": "random", "output": tmp_path / "run", "batch_size": 6}
    with pytest.raises(wp.InputError, match=r"RuntimeError: out of order.*resume"):
        wp.mpc(Plain(dies_after=11), "pointmass", **options)
    result = wp.mpc(second := Plain(), "pointmass", **options)
    asked = {tuple(own.split("/")[0] for own in r.context_ids) for r in second.requests}
    replayed, remaining = (0, 2, 5), range(6, 12)
    assert asked == {tuple(f"pointmass-test-{n}" for n in own) for own in (replayed, remaining)}
    for name in ("plain", "random"):
        np.testing.assert_allclose(column(result, name), column(played[0], name), atol=1e-5)
    with pytest.raises(wp.InputError, match="other settings"):
        wp.mpc(Plain(), "pointmass", **{**options, "seed": 1})
    wp.mpc(Plain(), "pointmass", **{**options, "episodes": 6, "overwrite": True})
    assert len(list((tmp_path / "run").glob("episodes/*/*/*.parquet"))) == 2


class Reward:
    """Its identity does not follow its weights, as that of a learned reward would not."""

    identity = "learned"

    def __init__(self, weight=1.0, bonus=0.0):
        self.weight, self.bonus = weight, bonus

    def __call__(self, futures, initial):
        distances = np.linalg.norm(futures[..., :2] - initial[:, None, None, 2:4], axis=-1)
        return self.bonus * futures[..., 0] - self.weight * distances


@pytest.mark.parametrize(
    ("change", "resumed"), [({}, 24), ({"weight": -1}, 12), ({"bonus": 1e-3}, 12)]
)
def test_stored_episodes_are_reused_only_while_the_reward_is_the_same(
    change, resumed, tmp_path, caplog
):
    options = {**SMALL, "references": "random", "bootstrap": 8}
    wp.mpc(Plain(), "pointmass", reward=Reward(), output=tmp_path, **options)
    result = wp.mpc(Plain(), "pointmass", reward=Reward(**change), output=tmp_path, **options)
    assert result.metadata["resumed_episodes"] == resumed
    assert f"Reused {resumed} stored episodes" in caplog.text
    assert ("episodes of plain on pointmass are stale" in caplog.text) == bool(change)
    fresh = wp.mpc(Plain(), "pointmass", reward=Reward(**change), **options)
    np.testing.assert_array_equal(column(result, "plain"), column(fresh, "plain"))


def test_a_seeded_benchmark_with_two_splits_and_a_model_of_few_frames(tmp_path):
    env = {"source": "pointmass", "seed": 7, "split": ["test", "ood_layout"]}
    options = {**SMALL, "references": "random", "output": tmp_path / "run"}
    result = wp.mpc(Plain(actions_per_frame=3), env, **options)
    found = result.summary["results"]["pointmass"]["plain"]
    assert abs(found["metrics"]["exploitability"]["mean"]) < 1e-5
    assert [own["return"]["n"] for own in found["by_split"].values()] == [6, 6]
    far, starts = episodes(result.folder)["plain"], wp.suite(env, contexts=12).initial[6:]
    np.testing.assert_allclose(far.states[:, 0], starts, atol=1e-6)


def test_nan_scores_are_counted_and_reported(tmp_path):
    class Lost(wp.Model):
        capabilities = wp.Capabilities("lost", future="none", scores_actions=True)

        def score_actions(self, request):
            scores = np.full((len(request.context_ids), 1, 16), np.nan)
            return wp.Scores(request.context_ids, request.branch_ids, scores)

    result = wp.mpc(Lost(), "pointmass", **SMALL, output=tmp_path / "run")
    lost = result.summary["results"]["pointmass"]["lost"]
    assert (lost["nan_scores"], lost["blind_decisions"]) == (12 * 8 * 16, 12 * 8)
    assert lost["verdict"]["code"] == "unclear"
    assert "lost gave 1,536 scores of NaN" in (result.folder / "report.html").read_text()


@pytest.mark.parametrize(
    ("declared", "message"),
    [
        ({"max_horizon": 2}, "predicts 2 steps at most, not 3"),
        ({"actions_per_frame": 2}, "make --horizon a multiple"),
        ({"future": "none"}, "neither predicts nor scores"),
        ({"takes_actions": False, "proposes_actions": True}, "takes no candidate actions"),
    ],
)
def test_a_model_that_cannot_plan_is_refused_before_any_work(declared, message, tmp_path):
    with pytest.raises(wp.UnsupportedCapabilityError, match=message):
        wp.mpc(model := Plain(**declared), "pointmass", **SMALL, output=tmp_path / "run")
    assert not model.requests
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--env=libero-cf-mini", "--episodes=2"], "use --env libero"),
        (["--env=pointmass", "--references=orcale"], "Did you mean 'oracle'"),
        (["--env=pointmass", "--episodes=0"], "episodes"),
        (["--env=pointmass", "--split=long_horizon"], "--steps"),
    ],
)
def test_bad_flags_are_named(cli, flags, message):
    code, _, error = cli("mpc", "--world-model=oracle", *flags)
    assert (code, message in error) == (2, True)


@pytest.mark.integration
@pytest.mark.parametrize("toy", ["pointmass", "blockpush", "gripper-catch", "occluded-object"])
def test_the_oracle_succeeds_and_a_blind_scorer_gains_nothing(toy, cli, tmp_path):
    flags = ["--episodes=200", "--references=oracle", "--output=out"]
    assert cli("mpc", "--world-model=action-agnostic", f"--env={toy}", *flags)[0] == 0
    found = json.loads((tmp_path / "out/summary.json").read_text())["results"][toy]
    oracle, blind = (found[name]["metrics"] for name in ("oracle", "action-agnostic"))
    assert oracle["success"]["mean"] >= 0.9
    assert blind["utility_gain"]["ci"][1] < 0.1 * oracle["utility_gain"]["mean"]


@pytest.mark.integration
def test_scorers_share_the_worlds_noise_and_models_see_nothing_hidden(tmp_path):
    model, env = Plain(), {"source": "occluded-object", "options": {"noise": 0.5}}
    stored = episodes(wp.mpc(model, env, **SMALL, output=tmp_path / "run").folder)
    balls = [own.states[..., 2:4] for own in stored.values()]
    assert np.diff(balls[0], 2, axis=1).std() > 0.005
    np.testing.assert_allclose(balls, [balls[0]] * 3, atol=1e-5)
    seen = np.stack([request.observation.states for request in model.requests])
    hidden = seen[..., 4] == 1
    assert hidden.any()
    assert not seen[hidden][:, 2:4].any()


@pytest.mark.integration
def test_pixel_and_latent_models_plan_through_their_readouts():
    models = ["pixel-oracle", "latent-oracle", "latent-action-agnostic"]
    for ranking, source in (("auto", "states"), ("goal", "goal")):
        found = wp.mpc(models, "pointmass", **SMALL, ranking=ranking).summary["results"][
            "pointmass"
        ]
        assert [found[name]["scores_from"] for name in models] == [source, "goal", "goal"]
        assert [found[name]["verdict"]["code"] for name in models] == ["ranks", "ranks", "unclear"]


@pytest.mark.integration
def test_a_stochastic_model_with_a_memory_plays_alike_compiled_and_in_turn():
    def noisy(state, action, memory, key):
        drift = 0.02 * jax.random.normal(key, (2,)) + 0.1 * memory
        return state.at[:2].add(0.075 * action + drift), state[:2] - 0.5

    model = wp.from_jax(noisy, carry=jnp.zeros(2), key=True, history=6)
    options = {**SMALL, "references": "random", "samples": 2}
    one, other = (wp.mpc(model, "pointmass", **options, compiled=way) for way in (True, False))
    np.testing.assert_allclose(column(one, "noisy"), column(other, "noisy"), atol=1e-4)


@pytest.mark.integration
def test_a_torch_module_plans_as_the_oracle_does():
    torch = pytest.importorskip("torch")

    class Exact(torch.nn.Module):
        def forward(self, state, action):
            return torch.cat([(state[:, :2] + 0.075 * action).clip(0, 1), state[:, 2:]], 1)

    result = wp.mpc(wp.from_torch(Exact(), name="exact"), "pointmass", **SMALL)
    np.testing.assert_allclose(column(result, "exact"), column(result, "oracle"), atol=1e-4)


@pytest.mark.integration
def test_a_trained_model_gains_on_a_toy_and_on_a_mujoco_scene():
    from wamprobe_jax.training import train

    for env in ("blockpush", "mjx-push"):
        model = train(env, steps=600, contexts=512)
        found = wp.mpc(model, env, episodes=24, steps=20, references="random", candidates=32)
        assert found.summary["results"][env]["mlp"]["metrics"]["utility_gain"]["ci"][0] > 0


@pytest.mark.integration
@pytest.mark.skipif("WAMPROBE_LIBERO_PYTHON" not in os.environ, reason="needs LIBERO")
def test_real_libero_runs_through_its_worker(tmp_path):
    from wamprobe_jax.bridges.libero.tasks import TASKS

    env = {"source": "libero", "options": {"tasks": next(iter(TASKS)), "render": False}}
    options = {"planner": {**PLANNER, "candidates": 6}, "episodes": 2, "steps": 8}
    result = wp.mpc("oracle", env, **options, references="behaviour", output=tmp_path / "run")
    assert (column(result, "oracle") > column(result, "random")).all()
    assert episodes(result.folder)["behaviour"].states.shape[:2] == (2, 9)
