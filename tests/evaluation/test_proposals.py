"""Models that propose their own actions. On the point mass, an action of 1 moves 0.075 m."""

import json

import jsonschema
import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.core.model import Proposal
from wamprobe_jax.datasets import write_dataset
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.reporting.content import tables
from wamprobe_jax.runtime.config import BenchmarkConfig
from wamprobe_jax.storage.schemas import json_schema

GAIN, USUAL, HORIZON = 0.075, 2 / 3, 4
SIZES = {"contexts": 8, "branches": 2, "horizon": HORIZON}
STEPS = np.arange(1, HORIZON + 1)
# Small enough to stay clear of the walls.
RAMP = np.float32([[0.0, 0], [0.1, 0], [0.2, 0], [0.3, 0]])
TRAVEL = GAIN * np.cumsum(RAMP, axis=0)
# Float32 sums of a few numbers near 1.
CLOSE = {"atol": 1e-5}


class Ramp(wp.Model):
    """Speeds up along x, and predicts that it gets `boast` times as far as it does."""

    def __init__(self, boast=1.0, name="ramp", alter=None, **declared):
        declared = {"takes_actions": False, "proposes_actions": True, **declared}
        self.capabilities = wp.Capabilities(name, **declared)
        self.boast, self.alter, self.requests = boast, alter, []

    def chunks(self, request):
        return np.tile(RAMP, (*request.seeds.shape, 1, 1))

    def predict_action(self, request):
        self.requests.append(request)
        actions = self.chunks(request)
        return Proposal(request.context_ids, self.alter(actions) if self.alter else actions)

    def predict_future(self, request):
        takes = self.capabilities.takes_actions
        actions = request.actions[:, None] if takes else self.chunks(request)[:, :, None]
        start = request.observation.states[:, -1, None, None, None]
        shape = (*request.seeds.shape, *actions.shape[2:4], start.shape[-1])
        future = np.broadcast_to(start, shape).copy()
        future[..., :2] += self.boast * GAIN * np.cumsum(actions, axis=3)
        return wp.Predictions(request.context_ids, request.branch_ids, future)


class Erratic(Ramp):
    """Each seed has its own direction."""

    def chunks(self, request):
        angle = request.seeds / 2**32 * 2 * np.pi
        return RAMP[:, :1] / 3 * np.stack([np.cos(angle), np.sin(angle)], -1)[:, :, None]


def run(models, **options):
    return wp.evaluate(models, "pointmass", **{**SIZES, "bootstrap": 200, **options})


def of(result, name):
    (models,) = result.summary["results"].values()
    return models[name]


def column(result, name, metric):
    rows = result.per_context.to_pylist()
    return np.array([row[metric] for row in rows if row["model"] == name], float)


@pytest.fixture(scope="module")
def suite():
    return wp.suite("pointmass", **SIZES)


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    models = [Ramp(), Ramp(3.0, "boastful"), "expert-policy", "wishful-policy"]
    return run(models, output=tmp_path_factory.mktemp("run"))


def test_consistency_tells_an_honest_future_from_a_boastful_one(result):
    moved = TRAVEL[:, 0].mean()
    for name, error, gain in (("ramp", 0, moved), ("boastful", 2 * moved, -moved)):
        for metric in ("own_action_consistency", "own_action_consistency_robot"):
            np.testing.assert_allclose(column(result, name, metric), error, **CLOSE)
        np.testing.assert_allclose(column(result, name, "own_action_gain"), gain, **CLOSE)
    assert (
        "but predicts its own action's future better" in of(result, "ramp")["verdict"]["sentence"]
    )
    assert "no better than a still scene" in of(result, "boastful")["verdict"]["sentence"]
    curve = of(result, "boastful")["curves"]["error"]
    np.testing.assert_allclose(curve["mean"], 2 * TRAVEL[:, 0], **CLOSE)


def test_action_error_continuity_and_return_follow_from_the_actions(result, suite):
    expert, last = suite.actions[:, 1], suite.past_actions[:, -1]
    path = suite.initial[:, None, :2] + TRAVEL
    earned = -np.linalg.norm(path - suite.initial[:, None, 2:4], axis=2).sum(1)
    expected = {
        "action_error": np.linalg.norm(RAMP - expert, axis=2).mean(1) / USUAL,
        "chunk_continuity": 0.1 / USUAL,
        "chunk_true_continuity": np.linalg.norm(np.diff(expert, axis=1), axis=2).mean(1) / USUAL,
        "chunk_boundary_jump": np.linalg.norm(last, axis=1) / USUAL,
        "chunk_true_boundary_jump": np.linalg.norm(expert[:, 0] - last, axis=1) / USUAL,
        "executed_return": earned,
        "executed_regret": suite.returns[:, 1] - earned,
        "executed_success": 0,
    }
    for metric, values in expected.items():
        np.testing.assert_allclose(column(result, "ramp", metric), values, **CLOSE, err_msg=metric)


def test_the_baselines(result, suite):
    for metric in ("action_error", "own_action_consistency", "executed_regret"):
        np.testing.assert_allclose(column(result, "expert-policy", metric), 0, **CLOSE)
    moved = np.linalg.norm(suite.futures[:, 1, :, :2] - suite.initial[:, None, :2], axis=2).mean(1)
    for metric, share in (("own_action_consistency", 0.75), ("own_action_gain", 0.25 - 0.75)):
        np.testing.assert_allclose(column(result, "wishful-policy", metric), share * moved, **CLOSE)


def test_candidate_metrics_are_skipped_and_the_report_says_why(result):
    found = of(result, "ramp")
    assert found["skipped"]["cda"] == found["skipped"]["ade"]
    assert found["skipped"]["spearman"] == "the model takes no candidate actions"
    assert found["verdict"]["sentence"].startswith("takes no given action")
    assert "action_error" not in result.per_branch.column_names
    page = (result.folder / "report.html").read_text()
    assert "These models ignore any action given: ramp, boastful" in page
    assert "its own action" in page
    summary = json.loads((result.folder / "summary.json").read_text())
    jsonschema.validate(summary, json_schema("results"))


def test_saved_predictions_score_alike_with_no_simulator(result):
    again = wp.score(result.folder)
    assert again.per_context.equals(result.per_context)
    assert again.summary["results"] == result.summary["results"]


def test_a_stopped_run_resumes_with_its_executions(result, tmp_path):
    declared = {"batch_limit": 3, "provenance": wp.Provenance(checkpoint_hash="a")}
    assert run(Ramp(**declared), output=tmp_path, max_seconds=1e-9).summary["partial"]
    model = Ramp(**declared)
    resumed = run(model, output=tmp_path)
    # Two of the three stored contexts are checked.
    assert sum(len(request.context_ids) for request in model.requests) == 2 + 5
    for metric in ("executed_return", "own_action_consistency"):
        assert (column(resumed, "ramp", metric) == column(result, "ramp", metric)).all()


@pytest.mark.parametrize("takes_actions", [False, True])
@pytest.mark.integration
def test_each_sample_is_compared_with_its_own_action_and_sees_no_candidate(takes_actions):
    model = Erratic(stochastic=True, takes_actions=takes_actions)
    found = run(model, metrics="own_action_consistency,executed_return,cda")
    np.testing.assert_allclose(column(found, "ramp", "own_action_consistency"), 0, **CLOSE)
    assert of(found, "ramp")["metrics"]["executed_return"]["seeds"]["sd_within_context"] > 0.003
    assert ("cda" in of(found, "ramp")["metrics"]) == takes_actions
    (request,) = model.requests
    assert request.actions.shape == (8, 1, HORIZON, 2)
    assert not request.actions.any()
    assert request.privileged is None


@pytest.mark.integration
def test_the_execution_has_the_branches_noise():
    benchmark = {"source": "pointmass", "options": {"noise": 0.3}}
    found = wp.evaluate("expert-policy", benchmark, **SIZES, metrics="own_action_consistency")
    np.testing.assert_allclose(column(found, "expert-policy", "own_action_consistency"), 0, **CLOSE)


@pytest.mark.integration
def test_frames_are_compared_with_the_rendered_execution():
    models = ["pixel-expert-policy", {"source": "pixel-wishful-policy", "options": {"effort": 0}}]
    found = run(models, metrics="own_action_consistency,own_action_gain,own_action_psnr")
    honest, wishful = "pixel-expert-policy", "pixel-wishful-policy"
    np.testing.assert_allclose(column(found, honest, "own_action_consistency"), 0, **CLOSE)
    np.testing.assert_allclose(column(found, honest, "own_action_psnr"), 100)
    # With no effort the scene stays still, so the error is the expert's whole change.
    change = column(found, honest, "own_action_gain")
    assert (change > 0.1).all()
    np.testing.assert_allclose(column(found, wishful, "own_action_consistency"), change, **CLOSE)
    np.testing.assert_allclose(column(found, wishful, "own_action_gain"), -change, **CLOSE)
    (strip,) = found.examples["examples"]["pointmass"][wishful]["worst"]["strips"]
    assert strip["truth"] != strip["predicted"]


def test_stored_data_keeps_the_action_metrics_and_skips_the_executed_ones(result, tmp_path):
    write_dataset(load_benchmark(BenchmarkConfig(source="pointmass", **SIZES)), tmp_path)
    stored = wp.evaluate(Ramp(), tmp_path, bootstrap=200)
    for metric in ("action_error", "chunk_boundary_jump"):
        assert (column(stored, "ramp", metric) == column(result, "ramp", metric)).all()
    for metric in ("executed_return", "own_action_consistency"):
        assert "no simulator" in of(stored, "ramp")["skipped"][metric]


def test_an_action_is_executed_within_its_bounds_and_fails_if_it_is_not_finite(suite):
    def alter(actions):
        actions = np.zeros_like(actions)
        actions[:, :, 0, 0], actions[2, 0, 3, 1] = 50, np.nan
        return actions

    found = run(Ramp(alter=alter, future="none"))
    (failure,) = of(found, "ramp")["failures"]
    assert (failure["context_id"], failure["kind"]) == (suite.contexts.ids[2], "non_finite")
    end = suite.initial[:, :2] + np.float32([[GAIN, 0]])
    expected = -HORIZON * np.linalg.norm(end - suite.initial[:, 2:4], axis=1)
    expected[2] = np.nan
    np.testing.assert_allclose(column(found, "ramp", "executed_return"), expected, **CLOSE)
    assert "neither states nor pixels" in of(found, "ramp")["skipped"]["own_action_gain"]


def test_a_model_that_proposes_nothing_is_told_so_only_when_asked(integrator):
    assert "action_error" not in of(run(integrator()), "mine")["skipped"]
    asked = of(run(integrator(), metrics="default,action_error"), "mine")
    assert asked["skipped"]["action_error"] == "the model proposes no actions"


def test_a_run_with_no_metric_for_the_model_still_ends():
    assert of(run(Ramp(), metrics="ade"), "ramp")["metrics"] == {}


@pytest.mark.parametrize(
    ("model", "error", "message"),
    [
        (Ramp(alter=lambda a: a[:, :, :2]), wp.InputError, r"\(8, 1, 4, 2\), not \(8, 1, 2, 2\)"),
        (Ramp(proposes_actions=False), wp.UnsupportedCapabilityError, "and proposes none"),
        (Ramp(scores_actions=True), wp.UnsupportedCapabilityError, "but that it takes none"),
    ],
)
def test_what_cannot_be_scored_is_refused(model, error, message):
    with pytest.raises(error, match=message):
        run(model)


def test_one_run_gives_latency_against_sampling_steps():
    model = Ramp()
    entries = [{"source": model, "name": f"{n} steps", "sampling": {"steps": n}} for n in (2, 8)]
    found = run(entries, metrics="efficiency,action_error")
    assert {request.options["steps"] for request in model.requests} == {2, 8}
    table = tables.latency_by_steps(found.summary["results"]["pointmass"])
    assert [row[:2] for row in table.rows] == [["2 steps", "2"], ["8 steps", "8"]]
    seconds = of(found, "2 steps")["efficiency"]["steady_seconds"]
    assert float(table.rows[0][2].replace(",", "")) == pytest.approx(1000 * seconds / 8, rel=0.1)
    assert table.header[3].startswith("action_error")
