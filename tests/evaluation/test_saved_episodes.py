"""Saved predictions of rewards and ends."""

import numpy as np
import pytest

import wamprobe_jax as wp

METRICS = "reward_error,termination_brier,top1_regret"
SIZES = {"contexts": 32, "branches": 4, "horizon": 6}


def means(result):
    (models,) = result.summary["results"].values()
    (found,) = models.values()
    return {name: own["mean"] for name, own in found["metrics"].items()}


def by_hand():
    """Branch 0 earns 3 and ends at once. Branch 1 earns 1 + 1, and the model prefers it."""
    nan, zeros = np.nan, np.zeros((2, 2, 1))
    arrays = {
        "truth": [[[1], [nan]], [[2], [3]]],
        "predicted": zeros,
        "actions": [[0, 0], [1, 2]],
        "rewards": [[3, nan], [1, 1]],
        "terminated": [[True, True], [False, False]],
        "predicted_rewards": [[1, 1], [1, 1]],
        "predicted_terminated": [[0.5, 0], [0, 0]],
    }
    return {name: np.stack([own] * 3) for name, own in arrays.items()}


def test_a_users_rewards_and_ends_are_scored_up_to_the_true_end(tmp_path):
    for name in "ab":
        np.savez(tmp_path / name, **by_hand())
    expected = {"reward_error": (2 + 0) / 2, "termination_brier": (0.25 + 0) / 2, "top1_regret": 1}
    assert means(wp.score(tmp_path, metrics=METRICS, bootstrap=50)) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"terminated": np.full((3, 2, 2), 0.3)}, "go in predicted_terminated"),
        ({"terminated": None}, "not finite in context 0"),
        ({"predicted_rewards": np.zeros((3, 2))}, r"predicted_rewards must be \[N, K, H\]"),
        ({"choices": [2]}, r"below \[2\]"),
        ({"actions": np.full((3, 2, 2), -1)}, "whole numbers from 0"),
        ({"actions": np.zeros((3, 2, 2))}, r"actions must be \[N, K, H, A\]"),
    ],
)
def test_wrong_rewards_ends_and_choices_are_named(changes, message):
    with pytest.raises(wp.InputError, match=message):
        wp.score(**by_hand() | changes, metrics=METRICS, bootstrap=50)


def test_a_near_miss_of_their_names_is_only_a_warning(tmp_path, caplog):
    arrays = by_hand()
    np.savez(tmp_path / "old", predicted=arrays["predicted"], truth=arrays["predicted"], reward=[1])
    assert means(wp.score(tmp_path / "old.npz", metrics="ade", bootstrap=50)) == {"ade": 0}
    assert "'reward' is not used. Did you mean 'rewards'?" in caplog.text


@pytest.mark.integration
def test_a_run_scores_again_from_its_folder_and_from_plain_arrays(episodic, tmp_path):
    def biased(state, action):
        after, reward, fell = episodic.true_step(state, action)
        return wp.Transition(after + 0.5, reward + 0.3 * action[0], 0.1 + 0.6 * fell)

    world, options = episodic.Walk(discrete=True), {"bootstrap": 50}
    run = wp.evaluate(wp.from_jax(biased), world, output=tmp_path, save_predictions=True, **SIZES)
    live = means(run)
    assert live["reward_error"] > 0.1
    again = means(wp.score(tmp_path / "predictions"))
    assert again == {name: live[name] for name in again}
    assert {"spearman", "reward_error", "termination_brier"} < again.keys()

    suite = wp.suite(world, **SIZES)
    state, steps = np.repeat(suite.initial[:, None], 4, 1), []
    for action in np.moveaxis(suite.actions, 2, 0):
        after, reward, fell = episodic.true_step(state, action)
        steps.append((state := after + 0.5, reward + 0.3 * action[..., 0], 0.1 + 0.6 * fell))
    names = ("predicted", "predicted_rewards", "predicted_terminated")
    arrays = dict(zip(names, (np.stack(x, 2) for x in zip(*steps, strict=True)), strict=True))
    arrays |= {"actions": suite.actions[..., 0], "context_ids": suite.contexts.ids}
    truth = {name: getattr(suite, name) for name in ("valid", "rewards", "terminated")}
    for given in ({"benchmark": world, **SIZES}, {"truth": suite.futures, **truth}):
        found = means(wp.score(**arrays, **given, metrics=f"{METRICS},action_cost_*", **options))
        assert found == pytest.approx({name: live[name] for name in found}, abs=1e-5)
        assert len(found) == 4
