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


def plain():
    truth = np.arange(12.0).reshape(3, 2, 2, 1)
    return {"predicted": truth + 0.5, "truth": truth, "actions": truth}


@pytest.mark.parametrize(
    "name", ["rewards", "terminated", "choices", "predicted_rewards", "predicted_terminated"]
)
def test_a_file_may_hold_anything_under_their_names(name, tmp_path, caplog):
    steps = np.ones((3, 2, 2))
    misfits = [steps[..., 0], 1.0, [], None, steps.astype(str), steps * 1j, steps * np.nan, [2]]
    misfits += [steps.cumsum(0) - 2] if "terminated" in name else []
    for misfit in misfits:
        caplog.clear()
        np.savez(tmp_path / "old", **plain(), **{name: misfit})
        assert means(wp.score(tmp_path / "old.npz", metrics="ade", bootstrap=50)) == {"ade": 0.5}
        assert f"{name!r} is not used" in caplog.text


@pytest.mark.parametrize("second", [{}, {"rewards": np.ones((3, 2))}])
def test_the_files_of_a_folder_may_differ_in_them(second, tmp_path, caplog):
    np.savez(tmp_path / "a", **plain(), **second)
    np.savez(tmp_path / "b", **plain(), rewards=np.ones((3, 2, 2)))
    assert means(wp.score(tmp_path, metrics="ade", bootstrap=50)) == {"ade": 0.5}
    assert "'rewards' is not used" in caplog.text


def test_a_benchmark_keeps_its_own_rewards_and_ends(episodic, tmp_path, caplog):
    suite = wp.suite(episodic.Walk(), **SIZES)
    arrays = {"predicted": suite.futures, "context_ids": suite.contexts.ids}
    arrays |= {"rewards": suite.rewards, "terminated": suite.valid, "choices": [3]}
    options = {"benchmark": episodic.Walk(), "metrics": "ade", "bootstrap": 50, **SIZES}
    np.savez(tmp_path / "old", **arrays)
    assert means(wp.score(tmp_path / "old.npz", **options)) == {"ade": 0}
    assert caplog.text.count("cannot be used with --benchmark") == 3
    with pytest.raises(wp.InputError, match="own go in predicted_terminated"):
        wp.score(**arrays, **options)


FAR = np.random.default_rng(0).permutation(120).reshape(4, 5, 6, 1) / 64 + 5000


@pytest.mark.parametrize(
    ("future", "reward"),
    [
        ("states", lambda state, action, after: -abs(after[0] - 5001) * (state[0] > 4000)),
        ("states", lambda after, start: -abs(after[..., 0] - 5001) * (start[..., None] == 5000)),
        ("latents", lambda after, start: -abs(after[..., 0] - 5001)),
    ],
)
def test_a_reward_reads_the_users_numbers_however_large(future, reward, caplog):
    arrays = {"predicted": FAR, "truth": FAR, "actions": FAR, "initial": np.full((4, 1), 5000.0)}
    arrays["rewards"] = -abs(FAR[..., 0] - 5001)
    result = wp.score(**arrays, future=future, reward=reward, metrics="spearman", bootstrap=50)
    assert means(result) == pytest.approx({"spearman": 1})
    assert "float32" not in caplog.text


def test_a_tracker_reads_the_users_latents_however_large(episodic):
    suite = wp.suite(episodic.Walk(), **SIZES)
    latents = suite.futures + np.float64(5000)
    arrays = {"predicted": latents, "truth": latents, "context_ids": suite.contexts.ids}
    options = {"benchmark": episodic.Walk(), "future": "latents", "bootstrap": 50, **SIZES}
    result = wp.score(**arrays, **options, tracker=lambda own, start: own - 5000, metrics="ade")
    # Float32 has steps of 0.0005 at 5,000.
    assert means(result)["ade"] < 0.001


def test_differences_that_a_reward_cannot_see_get_a_warning(caplog):
    arrays = {"predicted": FAR + 1e8, "truth": FAR + 1e8, "returns": FAR.sum((2, 3))}
    wp.score(**arrays, reward=lambda own, start: own[..., 0], metrics="spearman", bootstrap=50)
    assert "reads float32" in caplog.text
