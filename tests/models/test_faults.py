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
    found = wp.evaluate(["oracle", "copy-last"], "scenarios", contexts=100, metrics="outcome_*")
    oracle, still = (model["by_task"] for model in found.summary["results"]["scenarios"].values())
    assert len(oracle) == 5
    for rule in oracle:
        assert oracle[rule]["outcome_agreement"]["mean"] == 1
        assert still[rule]["outcome_agreement"]["ci"][1] < 1
        # No action changes whether the ball reappears, so no context has both outcomes.
        assert still[rule]["outcome_accuracy"]["mean"] == (None if rule == "reappear" else 0.5)
