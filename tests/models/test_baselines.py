"""The baseline table, on every toy world."""

import functools

import numpy as np
import pytest

import wamprobe_jax as wp

WORLDS = ["pointmass", "blockpush", "gripper-catch", "occluded-object"]
BASELINES = [
    "oracle",
    "noisy-linear",
    "action-agnostic",
    "copy-last",
    "wrong-direction",
    "random-scorer",
]


@functools.cache
def results(world):
    return wp.evaluate([*BASELINES, "arm-only"], world, contexts=256).summary["results"][world]


def means(world, model):
    return {name: entry["mean"] for name, entry in results(world)[model]["metrics"].items()}


@pytest.mark.parametrize("world", WORLDS)
class TestEveryWorld:
    def test_the_oracle_is_perfect(self, world):
        oracle = means(world, "oracle")
        for name in ("cda", "shuffle_drop", "ads_truth", "separation"):
            assert oracle[name] == pytest.approx(1, abs=1e-5), name
        for name in ("spearman", "kendall_tau", "ndcg", "pairwise_accuracy"):
            assert oracle[name] == 1, name
        assert [oracle[name] for name in ("ade", "fde", "noop_error", "top1_regret")] == [0] * 4
        assert results(world)["oracle"]["action_null"]["p_value"] == pytest.approx(1 / 2001)

    def test_noise_costs_a_little(self, world):
        noisy = means(world, "noisy-linear")
        assert noisy["ads"] == pytest.approx(means(world, "oracle")["ads"], abs=0.06)
        assert all(0.6 < noisy[name] < 0.999 for name in ("cda", "shuffle_drop", "spearman"))
        assert noisy["noop_error"] > 0.01

    @pytest.mark.parametrize("model", ["action-agnostic", "copy-last"])
    def test_blind_models_score_exactly_chance(self, world, model):
        blind = means(world, model)
        assert [blind[name] for name in ("ads", "cda", "shuffle_drop", "spearman")] == [0] * 4
        assert results(world)[model]["verdict"]["sentence"] == "ignores the action"
        assert results(world)[model]["action_null"]["p_value"] == 1

    def test_standing_still_is_right_only_in_a_still_world(self, world):
        assert means(world, "action-agnostic")["noop_error"] > 0.1
        is_still = world in ("pointmass", "blockpush")
        assert (means(world, "copy-last")["noop_error"] < 1e-6) == is_still

    def test_a_mirror_keeps_the_dependence_and_loses_the_direction(self, world):
        wrong = means(world, "wrong-direction")
        assert wrong["ads"] == pytest.approx(means(world, "oracle")["ads"], abs=1e-5)
        assert wrong["cda"] == pytest.approx(-1, abs=1e-5)
        assert wrong["shuffle_drop"] < 0
        assert wrong["spearman"] < -0.5
        assert wrong["noop_error"] == 0
        assert results(world)["wrong-direction"]["verdict"]["sentence"] == "moves the wrong way"

    def test_random_scores_are_chance_and_have_no_future(self, world):
        random = results(world)["random-scorer"]
        # Four standard errors of 256 correlations of 8 ranks.
        assert abs(random["metrics"]["spearman"]["mean"]) < 0.095
        for name in ("ads", "cda", "shuffle_drop", "noop_error"):
            assert random["skipped"][name] == "the model predicts no future"

    def test_intervals_have_width_and_rankings_are_defined(self, world):
        entry = results(world)["wrong-direction"]["metrics"]["spearman"]
        assert entry["ci"][0] < entry["mean"] < entry["ci"][1]
        assert entry["n"] >= 0.9 * 256


@pytest.mark.parametrize("world", ["blockpush", "gripper-catch"])
def test_a_perfect_arm_does_not_hide_a_frozen_object(world):
    arm = means(world, "arm-only")
    assert arm["cda"] > 0.5
    assert arm["cda_robot"] == pytest.approx(1, abs=1e-5)
    assert [arm[f"{name}_objects"] for name in ("ads", "cda", "shuffle_drop")] == [0] * 3
    assert results(world)["arm-only"]["verdict"]["sentence"] == "moves the arm but not the object"


def test_a_frozen_block_ranks_poorly():
    # Not 0: the reward's small term for approaching the block still orders the misses.
    assert means("blockpush", "arm-only")["spearman"] < 0.5


def test_object_metrics_are_undefined_where_no_action_moves_the_object():
    entry = results("occluded-object")["oracle"]["metrics"]["cda_objects"]
    assert (entry["mean"], entry["n"], entry["undefined"]) == (None, 0, 256)


@pytest.mark.integration
def test_accuracy_falls_steadily_as_noise_rises():
    levels = [0.003, 0.01, 0.03, 0.1]
    models = [{"source": "noisy-linear", "name": str(n), "options": {"noise": n}} for n in levels]
    found = wp.evaluate(models, "blockpush", contexts=256).summary["results"]["blockpush"]
    for name in ("cda", "shuffle_drop", "spearman", "ade", "fde", "noop_error", "top1_regret"):
        entries = [found[str(level)]["metrics"][name] for level in levels]
        sign = 1 if entries[0]["better"] == "lower" else -1
        assert (sign * np.diff([entry["mean"] for entry in entries]) > 0).all(), name
