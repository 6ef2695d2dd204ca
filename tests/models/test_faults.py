"""Each control has a fault that its own metric catches, and that ADE would forgive."""

import pytest

import wamprobe_jax as wp

FAULTS = {
    "moves-untouched": ("contact_untouched_motion", 0.02),
    "passes-through": ("contact_penetration", 0.005),
    "slipping-grasp": ("contact_slip", 0.01),
    "teleporting": ("contact_teleports", 0.1),
    "lagging-arm": ("kinematic_lag", 0.99),
    "horizon-dependent": ("prefix_consistency", 0.005),
    "always-succeeds": ("optimism_bias", 0.95),
}
OTHERS = ["oracle", "noisy-linear", "fake-dependence", "overconfident", "calibrated"]
pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def results():
    result = wp.evaluate(
        [*FAULTS, *OTHERS], "gripper-catch", contexts=256, metrics="all", bootstrap=200
    )
    return result.summary["results"]["gripper-catch"]


def mean(results, model, metric):
    return results[model]["metrics"][metric]["mean"]


@pytest.mark.parametrize("model", FAULTS)
def test_the_fault_is_caught_although_ade_prefers_it_to_plain_noise(results, model):
    metric, least = FAULTS[model]
    assert mean(results, "oracle", metric) == 0
    assert results[model]["metrics"][metric]["ci"][0] > least
    assert mean(results, model, "ade") < mean(results, "noisy-linear", "ade")


def test_the_prefix_error_is_the_shift_that_was_put_in(results):
    # 0.0005 a step of horizon, 12 against 6 steps, in each of 5 coordinates.
    expected = 0.0005 * 6 * 5**0.5
    assert mean(results, "horizon-dependent", "prefix_consistency") == pytest.approx(
        expected, rel=1e-3
    )
    assert mean(results, "noisy-linear", "prefix_consistency") < 1e-6


def test_faked_dependence_beats_the_oracle_on_ads_and_nothing_else(results):
    assert mean(results, "fake-dependence", "ads") > mean(results, "oracle", "ads")
    assert abs(mean(results, "fake-dependence", "cda")) < 0.1
    assert mean(results, "fake-dependence", "afcc_family_accuracy") < 0.35
    assert mean(results, "oracle", "afcc_family_accuracy") > 0.9
    assert mean(results, "oracle", "afcc_gap") == 0
    assert results["fake-dependence"]["verdict"]["code"] == "unrelated"


def test_overconfidence_wins_on_ade_and_loses_on_calibration(results):
    assert mean(results, "overconfident", "ade") < mean(results, "calibrated", "ade")
    for metric in ("calibration_energy", "calibration_ece", "calibration_nll"):
        assert mean(results, "overconfident", metric) > mean(results, "calibrated", metric)
    assert mean(results, "calibrated", "calibration_ece") < 0.01
    assert mean(results, "calibrated", "calibration_spread_error") > 0.9
    curve = results["calibrated"]["curves"]["risk_coverage"]["risk"]
    assert (
        curve[0]
        < curve[-1]
        == pytest.approx(mean(results, "calibrated", "error_of_mean"), rel=1e-4)
    )


def test_efficiency_is_measured(results):
    cost = results["oracle"]["efficiency"]
    assert cost["branches_per_second"] == pytest.approx(256 * 8 / cost["steady_seconds"])
    assert cost["peak_memory_bytes"] > 1e7


def test_scenarios_report_each_rule_apart():
    found = wp.evaluate(
        ["oracle", "copy-last"], "scenarios", contexts=100, metrics="outcome_accuracy"
    )
    by_task = {m: r["by_task"] for m, r in found.summary["results"]["scenarios"].items()}
    assert len(by_task["oracle"]) == 5
    scored = {task for task, e in by_task["oracle"].items() if e["outcome_accuracy"]["n"]}
    assert scored == set(by_task["oracle"])
    for task in scored:
        assert by_task["oracle"][task]["outcome_accuracy"]["mean"] == 1
        assert by_task["copy-last"][task]["outcome_accuracy"]["mean"] == 0.5
