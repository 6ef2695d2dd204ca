"""Runs that stop once their verdict or a precision is reached."""

import json
import tempfile

import jsonschema
import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax import stats
from wamprobe_jax.evaluation.looks import look_sizes
from wamprobe_jax.evaluation.stopping import StopRule
from wamprobe_jax.evaluation.summary.estimates import Resampling
from wamprobe_jax.storage.schemas import json_schema

PLANNED = {"contexts": 1000, "batch_size": 32}


def record(result):
    return next(iter(result.summary["benchmarks"].values()))


def still(request, future):
    return np.broadcast_to(request.observation.states[:, None, None, -1:], future.shape)


@pytest.mark.integration
def test_a_run_stops_at_its_verdict_and_asks_for_each_context_once(
    integrator, on_pointmass, tmp_path, monkeypatch
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    model = integrator(still)
    result, found = on_pointmass(model, stop_when="verdict", **PLANNED)
    # cda is 0 in every context, so the run ends at the first look whose interval is within ±0.1.
    sequence = stats.confidence_sequence(np.zeros(1000), bounds=(-1, 1))
    used = next(size for size in look_sizes(1000) if sequence.high[size - 1] <= 0.1)
    assert found["verdict"]["code"] == "ignores"
    assert model.contexts_seen == len(result.per_context) == record(result)["contexts"] == used
    assert record(result)["stopping"]["saved_contexts"] == 1000 - used > 700
    assert found["metrics"]["cda"]["ci"][1] == pytest.approx(
        float(sequence.high[used - 1]), rel=1e-4
    )
    assert not result.summary["partial"]
    assert not list(tmp_path.iterdir())


@pytest.mark.integration
def test_a_stopped_run_is_stored_resumed_and_scored_again(integrator, on_pointmass, tmp_path):
    def run(**options):
        model = integrator(still, provenance=wp.Provenance(checkpoint_hash="a"))
        options = {"output": tmp_path / "run", "stop_when": "ade=0.012", **PLANNED, **options}
        return *on_pointmass(model, **options), model

    cut, _, _ = run(max_seconds=1e-6)
    assert cut.summary["partial"]
    assert "stopping" not in record(cut)
    result, found, _ = run()
    errors, used = result.per_context["ade"].to_numpy(), record(result)["contexts"]
    widths = np.asarray(stats.confidence_sequence(errors).high) - np.cumsum(errors) / np.arange(
        1, used + 1
    )
    assert used == next(size for size in look_sizes(1000) if widths[size - 1] <= 0.012) > 32
    assert np.ptp(found["metrics"]["ade"]["ci"]) / 2 == pytest.approx(widths[-1], rel=1e-3)
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    jsonschema.validate(summary, json_schema("results"))
    page = (tmp_path / "run/report.html").read_text()
    assert f"Stopped after {used} of 1,000 contexts" in page
    assert "confidence sequences" in page
    assert wp.score(tmp_path / "run").per_context.equals(result.per_context)
    fixed, _ = on_pointmass(integrator(still), contexts=used, batch_size=32)
    assert fixed.per_context.equals(result.per_context)
    assert "chose when to stop" in wp.compare(result, result).document["notes"][-1]
    longer, _ = on_pointmass(integrator(still), stop_when="ade=1", **PLANNED)
    with pytest.raises(wp.InputError, match=f"stopped after {used} and 32 contexts"):
        wp.compare(result, longer)


@pytest.mark.integration
def test_stored_contexts_are_drawn_at_random_and_baselines_are_not_waited_for(integrator):
    suite, model = wp.suite("pointmass", contexts=200), integrator()
    options = {"metrics": "ade,cda", "batch_size": 32, "stop_when": "verdict"}
    result = wp.evaluate([model, "copy-last"], suite, **options)
    verdicts = [own["verdict"]["code"] for own in result.summary["results"]["pointmass"].values()]
    assert verdicts == ["follows", "unclear"]
    ids = set(result.per_context["context_id"].to_pylist())
    places = np.flatnonzero(np.isin(suite.contexts.ids, list(ids)))
    assert model.contexts_seen == len(places) <= 64
    assert np.ptp(places) > 150
    (row,) = (own for own in result.comparisons["comparisons"] if own["metric"] == "cda")
    assert row["ci"][0] < -1 < row["ci"][1] < 0
    assert 0 < row["p"] < 0.05

    whole = wp.evaluate(integrator(), suite, **options | {"stop_when": "cda=0.001"})
    assert len(whole.per_context) == 200
    assert not record(whole)["stopping"]["reached"]
    assert "it is not yet true that cda is known to ±0.001" in record(whole)["notes"][-1]


@pytest.mark.integration
@pytest.mark.parametrize("limits", [(0, 1), (None, None)], ids=["bounded", "unbounded"])
def test_intervals_of_unequal_episodes_keep_their_level_at_the_worst_stop(limits):
    generator, trials = np.random.default_rng(0), 400
    episodes = np.repeat(np.arange(192), generator.integers(1, 6, 192))
    values = generator.beta(1, 3, (trials, 192)).astype(np.float32)[:, episodes]
    missed = np.zeros(trials, bool)
    for size in look_sizes(192):
        rows, ranges = np.flatnonzero(episodes < size), dict.fromkeys(range(trials), limits)
        resampling = Resampling(0, 1, 0.9, "t", episodes, ranges)
        found = resampling.estimates(dict(enumerate(values)), rows)
        low, high = np.transpose([own.interval() for own in found.values()])
        missed |= (low > 0.25) | (high < 0.25)
    assert missed.mean() <= 0.1
    assert np.max(high - low) < 0.2


@pytest.mark.parametrize(
    ("statuses", "is_settled"),
    [
        ("passed passed failed unclear", True),
        ("passed unclear failed passed", False),
        ("unclear passed failed passed", False),
        ("failed unclear failed passed", False),
    ],
)
def test_a_fault_is_settled_once_no_earlier_test_is_in_doubt(statuses, is_settled):
    names = "direction_objects", "timing", "size", "accuracy"
    tests = [{"name": x, "status": y} for x, y in zip(names, statuses.split(), strict=True)]
    results = {"model": {"verdict": {"code": "too_little", "tests": tests}}}
    assert StopRule(True, {}, ("model",)).is_met(results, 32) == is_settled


def test_a_few_equal_values_are_no_precision():
    rule = StopRule(False, {"ade": 0.01}, ("model",))
    results = {"model": {"metrics": {"ade": {"ci": [0.0, 0.0], "degenerate": True}}}}
    assert [rule.is_met(results, contexts) for contexts in (32, 256)] == [False, True]


def test_a_metric_that_pools_sums_is_refused_as_no_mean():
    options = {"contexts": 64, "horizon": 20, "metrics": "long_horizon_position_h10"}
    with pytest.raises(wp.InputError, match="long_horizon_position_h10 is not one"):
        wp.evaluate("copy-last", "arcade-pong", stop_when=f"{options['metrics']}=0.1", **options)


def test_a_model_that_always_fails_ends_the_run_at_the_first_look(integrator, on_pointmass):
    result, found = on_pointmass(integrator(lambda *_: 1 / 0), stop_when="verdict", **PLANNED)
    assert found["failure_count"] == 32
    assert result.summary["partial"]


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("cda", "as in cda=0.02, not 'cda'"),
        ("cda=0", "must be above 0"),
        ("cda=nan", "must be above 0"),
        ("fde=0.1", "scored metric to stop on 'fde'"),
    ],
)
def test_a_rule_that_could_never_be_met_is_refused(
    rule, message, integrator, on_pointmass, tmp_path
):
    with pytest.raises(wp.InputError, match=message):
        on_pointmass(integrator(), stop_when=rule, output=tmp_path / "run")
    assert not (tmp_path / "run").exists()
