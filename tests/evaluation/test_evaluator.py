import dataclasses
import json

import jsonschema
import numpy as np
import pytest
from scipy import stats as scipy_stats

import wamprobe_jax as wp
from wamprobe_jax import metrics
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.evaluation.summary.verdicts import verdict
from wamprobe_jax.runtime.config import resolve
from wamprobe_jax.storage.schemas import json_schema

BAD = ("pointmass-test-3", "pointmass-test-20")


def is_bad(request):
    return np.isin(request.context_ids, BAD)


def test_the_summary_equals_numpy_on_the_suite(on_pointmass):
    suite = wp.suite("pointmass", contexts=32)
    errors = np.linalg.norm(suite.futures[..., :2] - suite.initial[:, None, None, :2], axis=-1)
    result, found = on_pointmass("copy-last", metrics="ade,top1_regret")
    values, entry = errors.mean((1, 2)), found["metrics"]["ade"]
    np.testing.assert_allclose(result.per_context["ade"], values, rtol=1e-5)
    np.testing.assert_allclose(result.per_branch["ade"], errors.mean(2).ravel(), atol=1e-6)
    np.testing.assert_allclose(found["curves"]["error"]["mean"], errors.mean((0, 1)), rtol=1e-5)
    expected = [
        values.mean(),
        np.median(values),
        values.std(ddof=1),
        *np.percentile(values, [5, 25, 75, 95]),
    ]
    assert [
        entry["mean"],
        entry["median"],
        entry["sd"],
        *entry["quantiles"].values(),
    ] == pytest.approx(expected, rel=1e-5)
    student = scipy_stats.ttest_1samp(values.astype(float), 0).confidence_interval()
    assert entry["ci"] == pytest.approx(student, abs=0.2 * (student.high - student.low))
    regret = (suite.returns.max(1) - suite.returns.mean(1)).mean()
    assert found["metrics"]["top1_regret"]["mean"] == pytest.approx(regret, rel=1e-5)


def test_batch_size_and_company_change_nothing():
    options = {"contexts": 32, "metrics": "ade,ads,spearman"}
    alone = wp.evaluate("noisy-linear", "pointmass", **options)
    batched = wp.evaluate(["copy-last", "noisy-linear"], "pointmass", batch_size=7, **options)
    a, b = (r.summary["results"]["pointmass"]["noisy-linear"] for r in (alone, batched))
    assert a["action_null"] == pytest.approx(b["action_null"], rel=1e-4)
    for name, entry in a["metrics"].items():
        assert entry["ci"] == pytest.approx(b["metrics"][name]["ci"], rel=1e-5)


def test_comparisons_are_paired_and_adjusted_within_their_family():
    models = ["oracle", "noisy-linear", "copy-last"]
    result = wp.evaluate(models, "pointmass", contexts=32, metrics="ade,spearman", primary="cda")
    rows = result.comparisons["comparisons"]
    assert len(rows) == 9
    for exploratory in (True, False):
        family = [row for row in rows if row["exploratory"] == exploratory]
        assert {row["metric"] for row in family} == (
            {"ade", "spearman"} if exploratory else {"cda"}
        )
        expected = scipy_stats.false_discovery_control([row["p"] for row in family])
        assert [row["q"] for row in family] == pytest.approx(expected, rel=1e-5)
    a, b = np.array(result.per_context["ade"]).reshape(3, 32)[1:]
    row = next(
        r for r in rows if (r["a"], r["b"], r["metric"]) == ("noisy-linear", "copy-last", "ade")
    )
    assert row["difference"] == pytest.approx((b - a).mean(), rel=1e-5)
    assert row["effect_size"] == pytest.approx((b - a).mean() / (b - a).std(ddof=1), rel=1e-4)


def test_all_splits_leave_out_train_unless_it_is_named():
    def splits(names):
        return load_benchmark(resolve(benchmark="blockpush", split=names).benchmark[0]).splits

    assert "train" not in splits("all")
    assert sorted(splits("train,all")) == sorted(["train", *splits("all")])
    with pytest.raises(InputError, match="tset"):
        splits("all,tset")


def test_splits_are_reported_apart_and_long_horizons_are_longer():
    result = wp.evaluate(
        "copy-last", "pointmass", contexts=64, split="test,long_horizon", metrics="fde"
    )
    by_split = result.summary["results"]["pointmass"]["copy-last"]["by_split"]
    alone = wp.evaluate("copy-last", "pointmass", contexts=32, metrics="fde")
    expected = alone.summary["results"]["pointmass"]["copy-last"]["metrics"]["fde"]
    assert by_split["test"]["fde"]["mean"] == pytest.approx(expected["mean"], rel=1e-5)
    assert by_split["long_horizon"]["fde"]["mean"] > expected["mean"]


@pytest.mark.parametrize(
    ("branches", "contexts"), [(2, 8), pytest.param(2000, 2, marks=pytest.mark.integration)]
)
def test_any_number_of_branches(on_pointmass, branches, contexts):
    _, found = on_pointmass(
        "oracle", branches=branches, contexts=contexts, metrics="cda,ads,spearman"
    )
    assert found["metrics"]["cda"]["mean"] == pytest.approx(1, abs=1e-4)
    assert found["metrics"]["spearman"]["mean"] == 1
    assert ("ads" in found["skipped"]) == (branches == 2)


class TestWhatAModelSees:
    def test_no_truth_and_no_telling_order(self, integrator, on_pointmass):
        model = integrator()
        _, found = on_pointmass(model)
        (request,) = model.requests
        assert request.privileged is None
        no_op_places = (np.abs(request.actions).sum((2, 3)) == 0).argmax(1)
        assert len(set(no_op_places)) > 4
        assert found["metrics"]["ade"]["mean"] < 1e-6
        assert model.closed == 1

    def test_hidden_objects_and_undeclared_inputs_are_withheld(self, integrator):
        suite = wp.suite("occluded-object", contexts=32)
        ball = suite.task.layout.columns("ball")
        whole, arm = (
            integrator(name="whole"),
            integrator(inputs=("proprioception", "language"), history=9),
        )
        wp.evaluate([whole, arm], "occluded-object", contexts=32, metrics="ade")
        seen = whole.requests[0].observation
        hidden = ~seen.visible[:, -1, ball]
        assert hidden.any()
        assert not seen.states[:, -1, ball][hidden].any()
        assert (seen.instructions, seen.frames) == (None, {})
        seen = arm.requests[0].observation
        assert seen.states.shape[1] == 9
        assert not seen.states[..., 2:].any()
        assert not seen.visible[:, 0].any()
        assert seen.instructions[0] == suite.task.instruction

    def test_outputs_are_matched_by_id(self, integrator, on_pointmass):
        def reordered(request, future):
            rows, places = np.roll(np.arange(32), 5), np.roll(np.arange(8), 3)
            return wp.Predictions(
                request.context_ids[rows], request.branch_ids[places], future[rows][:, :, places]
            )

        assert on_pointmass(integrator(reordered))[1]["metrics"]["ade"]["mean"] < 1e-6

    def test_moving_the_goal_earns_nothing(self, integrator, on_pointmass):
        def goal_follows(request, future):
            future[..., 2:4] = future[..., :2]
            return future

        assert (
            on_pointmass(integrator(goal_follows), metrics="spearman")[1]["metrics"]["spearman"][
                "mean"
            ]
            > 0.999
        )

    def test_sparse_frames_are_scored_at_their_steps(self, integrator, on_pointmass):
        def sparse(request, future):
            frames = np.concatenate([future[:, :, :, :1] * np.nan, future[:, :, :, 3::4]], 3)
            return wp.Predictions(
                request.context_ids, request.branch_ids, frames, steps=(0, 4, 8, 12)
            )

        _, found = on_pointmass(
            integrator(sparse, actions_per_frame=4), metrics="ade,ads,kinematic_lag"
        )
        assert found["metrics"]["ade"]["mean"] < 1e-6
        assert found["curves"]["error"]["steps"] == [4, 8, 12]
        assert found["skipped"] == {"kinematic_lag": "the model does not predict every step"}

    def test_undeclared_calls_are_refused(self, integrator):
        with pytest.raises(wp.UnsupportedCapabilityError, match="does not score actions"):
            integrator().score_actions(None)


class TestFailures:
    @pytest.mark.parametrize("value", [np.nan, np.inf, 1e30, "raise"])
    def test_bad_contexts_fail_alone_and_cannot_help(self, integrator, on_pointmass, value):
        def spoil(request, future):
            if value == "raise" and is_bad(request).any():
                raise RuntimeError("no good")
            future[is_bad(request), 0, 5, 7, 0] = 0 if value == "raise" else value
            return future

        result, found = on_pointmass([integrator(spoil), "oracle"])
        kind = "exception" if value == "raise" else "non_finite"
        assert [(f["context_id"], f["kind"]) for f in found["failures"]] == [(i, kind) for i in BAD]
        cda = found["metrics"]["cda"]
        assert (cda["n"], cda["failed"], cda["undefined"]) == (30, 2, 0)
        assert (cda["mean"], cda["worst_case_mean"]) == pytest.approx((1, 28 / 32), abs=1e-5)
        assert result.comparisons["comparisons"][0]["difference"] == pytest.approx(4 / 32, abs=1e-5)
        assert result.per_context["status"].to_pylist().count("failed") == 2
        jsonschema.validate(
            json.loads(json.dumps(result.summary, allow_nan=False)), json_schema("results")
        )

    def test_a_model_that_always_raises_has_no_numbers(self, integrator, on_pointmass):
        _, found = on_pointmass(integrator(lambda *_: 1 / 0), metrics="default")
        assert found["failure_count"] == 32
        assert {entry["mean"] for entry in found["metrics"].values()} == {None}
        assert found["verdict"]["code"] == "none"

    def test_out_of_memory_halves_the_batch(self, integrator, on_pointmass):
        def small_device(request, future):
            if len(future) > 10:
                raise RuntimeError("CUDA out of memory. Tried to allocate 2 GiB")
            return future

        model = integrator(small_device)
        _, found = on_pointmass(model)
        assert [len(request.context_ids) for request in model.requests] == [32, 16, 8, 8, 8, 8]
        assert (found["failures"], found["metrics"]["ade"]["n"]) == ([], 32)

    @pytest.mark.parametrize(
        ("alter", "message"),
        [
            (
                lambda r, f: f[:, 0],
                r"\[contexts, samples, branches, frames, state\] = \(32, 1, 8, 12",
            ),
            (lambda r, f: f.tolist(), "must be a NumPy or JAX array"),
            (lambda r, f: wp.Predictions(r.context_ids[:1], r.branch_ids, f), "context ids"),
            (
                lambda r, f: wp.Predictions(r.context_ids, r.branch_ids, f, steps=(2, 4)),
                "actions_per_frame",
            ),
        ],
    )
    def test_a_wrong_output_is_named_and_the_model_is_closed(
        self, integrator, on_pointmass, alter, message
    ):
        model = integrator(alter)
        with pytest.raises(wp.InputError, match=message):
            on_pointmass(model)
        assert model.closed == 1

    @pytest.mark.parametrize(
        ("declared", "message"),
        [
            ({"max_horizon": 4}, "4 steps at most"),
            ({"action_size": 7}, "action size is 7"),
            ({"cameras": ("wrist",)}, "cameras"),
            ({"future": "none"}, "neither predicts nor scores"),
        ],
    )
    def test_a_model_that_cannot_run_is_never_called(
        self, integrator, on_pointmass, declared, message
    ):
        model = integrator(**declared)
        with pytest.raises(wp.UnsupportedCapabilityError, match=message):
            on_pointmass(model)
        assert not model.requests


def test_feature_ablations_show_whether_features_are_used(integrator):
    class Exposing(integrator):
        def features(self, request):
            return request.observation.states

        def roll(self, request):
            if request.features is not None and self.capabilities.name == "uses":
                seen = dataclasses.replace(request.observation, states=request.features)
                request = dataclasses.replace(request, observation=seen)
            return super().roll(request)

    models = [Exposing(name=name, exposes_features=True) for name in ("uses", "ignores")]
    results = wp.evaluate(models, "blockpush", contexts=32, metrics="feature_*").summary["results"][
        "blockpush"
    ]
    for name in ("feature_mask_drop", "feature_shuffle_drop"):
        assert results["ignores"]["metrics"][name]["mean"] == 0
        phases = [entries[name] for entries in results["uses"]["by_phase"].values()]
        assert len(phases) == 2
        assert sum(entry["n"] for entry in phases) == 32
        assert all(entry["ci"][0] > 0.05 for entry in phases)


def test_unaligned_samples_get_the_energy_distance(integrator, on_pointmass):
    def noisy(request, future):
        random = np.random.default_rng(request.seeds[0])
        return future + random.normal(0.01 * request.horizon, 0.001, future.shape)

    _, found = on_pointmass(integrator(noisy, stochastic=True, seeding="batch"), metrics="prefix_*")
    # Twice the shift of 0.06 in two coordinates, less a spread of 0.002 on each side.
    assert found["metrics"]["prefix_energy_distance"]["mean"] == pytest.approx(0.166, abs=0.002)
    assert list(found["skipped"]) == ["prefix_consistency"]


def test_the_run_and_the_public_kernels_agree(on_pointmass):
    suite = wp.suite("pointmass", contexts=32)
    _, found = on_pointmass("oracle", metrics="ads")
    expected = metrics.action_dependence(suite.futures[..., :2], suite.actions).mean().item()
    assert found["metrics"]["ads"]["mean"] == pytest.approx(expected, abs=1e-5)
    assert found["action_null"]["statistic"] == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize(
    ("cda", "objects", "code"),
    [
        ([-0.3, 0.4], None, "unclear"),
        ([-0.05, 0.05], None, "ignores"),
        ([0.2, 0.4], None, "weak"),
        ([0.8, 0.9], [-0.2, 0.6], "weak"),
        ([0.8, 0.9], [-0.9, -0.8], "wrong_way"),
        ([0.8, 0.9], [0.6, 0.7], "follows"),
    ],
)
def test_a_verdict_claims_no_more_than_its_interval(cda, objects, code):
    entries = {
        name: {"ci": ci, "mean": np.mean(ci)}
        for name, ci in (("cda", cda), ("cda_objects", objects))
        if ci
    }
    assert verdict(entries, None).code == code


@pytest.mark.parametrize(("high", "says"), [(0.2, "at best"), (0.6, "gives too little")])
def test_a_failed_direction_is_told_even_if_the_fault_has_no_name(high, says):
    unclear = verdict({"cda": {"ci": [0.05, high], "mean": 0.1}}, None)
    assert unclear.code == "unclear"
    assert unclear.sentence.startswith(says)
