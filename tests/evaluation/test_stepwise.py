"""AutoWorldModel-Bench's protocol in a run, on episodes whose scores follow by arithmetic."""

import runpy
from pathlib import Path

import numpy as np
import pytest

import wamprobe_jax as wp

_FILES = runpy.run_path(str(Path(__file__).parents[1] / "arcade_files.py"))
recorded, write_folder = _FILES["recorded"], _FILES["write_folder"]
SPEED = 0.01


class Stepping(wp.Model):
    """Applies `step(state, columns) -> (state, chance of ending)` to the last state."""

    def __init__(self, name, step, **declared):
        self.capabilities = wp.Capabilities(name, gives_termination=True, **declared)
        self.step, self.requests = step, []

    def predict_future(self, request):
        self.requests.append(request)
        state, steps = np.array(request.observation.states)[:, -1], []
        for _ in range(request.horizon):
            state, ends = self.step(state.copy(), request.task.layout.columns)
            steps.append((state, np.full(len(state), ends, np.float32)))
        future, ends = (np.stack(part, 1)[:, None, None] for part in zip(*steps, strict=True))
        return wp.Predictions(request.context_ids, request.branch_ids, future, terminated=ends)


def still(state, columns):
    return state, 0


def reads_what_is_fed(state, columns):
    """Right only if it is fed the true global and the true fixed entity, which it spoils."""
    state[:, columns("entity0").start] = state[:, columns("globals").start]
    state[:, columns("entity0").start + 1] = state[:, columns("entity1").start]
    state[:, columns("globals")] = state[:, columns("entity1")] = 9
    return state, 1


def episode(speed, *, dies_at=99, entities=2):
    """Entity 0 moves along both axes. Entity 1 is fixed, and like a global tells where to next."""
    tensors, time = recorded(29, entities), np.arange(29)
    tensors["states"][:, 0, :2] = speed * time[:, None]
    tensors["states"][:, 0, 2] = time < dies_at
    tensors["states"][:, 1, 0] = tensors["globals"][:, 0] = speed * (time + 1)
    tensors["mutable_mask"][1] = False
    return tensors


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    # Alone, the fast episode's error at step 20 would be clipped. Its third entity rests.
    fast, slow = episode(4 * SPEED, dies_at=20, entities=3), episode(SPEED)
    splits = {"val": [slow], "test": [fast, slow]}
    return write_folder(tmp_path_factory.mktemp("protocol"), splits, slots=4)


@pytest.fixture(scope="module")
def run(folder, tmp_path_factory):
    models = [Stepping("still", still, batch_limit=2), Stepping("fed", reads_what_is_fed)]
    output = tmp_path_factory.mktemp("run")
    settings = {"split": "val,test", "metrics": "long_horizon_*", "output": output, "bootstrap": 50}
    result = wp.evaluate([*models, "copy-last"], folder, **settings)
    return result, next(iter(result.summary["results"].values())), models, output


@pytest.mark.parametrize("model", ["still", "copy-last"])
def test_errors_and_f1s_are_pooled_over_the_entities_that_can_change(run, model):
    found = {name: own["mean"] for name, own in run[1][model]["by_split"]["test"].items()}
    # Three entities can change. Together they move 2 (4 + 1 + 0) SPEED a step.
    l1 = {h: 10 * SPEED * h / 3 for h in (1, 10, 20)}
    # Of 28 steps, the fast entity is alive after 19, and is said to be after 20.
    f1 = {1: 2 * (56 + 19) / (2 * 56 + 19 + 20), 10: 1, 20: 2 * 2 / (3 + 2)}
    for h in (1, 10, 20):
        assert found[f"long_horizon_position_h{h}"] == pytest.approx(l1[h], abs=1e-6)
        assert found[f"long_horizon_alive_h{h}"] == pytest.approx(f1[h], abs=1e-6)
        assert found[f"long_horizon_terminal_h{h}"] == 1
    terms = (w * (0.9 * (1 - l1[h]) + 0.1 * f1[h]) for h, w in ((1, 0.1), (10, 0.2), (20, 0.7)))
    assert found["long_horizon_score"] == pytest.approx(sum(terms), abs=1e-6)


def test_all_the_splits_pool_too_with_an_interval_and_a_paired_difference(run):
    result, results = run[:2]
    entry = results["still"]["metrics"]["long_horizon_position_h20"]
    assert entry["mean"] == pytest.approx(12 * SPEED * 20 / 4, abs=1e-6)
    assert entry["ci"][0] < entry["mean"] < entry["ci"][1]
    assert results["still"]["by_split"]["val"]["long_horizon_score"]["degenerate"]
    assert results["still"]["metrics"]["long_horizon_score"]["version"] == 2
    (row,) = (
        row
        for row in result.comparisons["comparisons"]
        if (row["a"], row["b"], row["metric"]) == ("still", "fed", "long_horizon_position_h20")
    )
    assert row["difference"] == pytest.approx(-entry["mean"], abs=1e-6)


def test_globals_and_fixed_entities_are_fed_and_false_endings_score_nothing(run):
    found = run[1]["fed"]["metrics"]
    for h in (1, 10, 20):
        assert found[f"long_horizon_position_h{h}"]["mean"] == 0
        assert found[f"long_horizon_terminal_h{h}"]["mean"] == 0


def test_a_call_keeps_to_the_batch_limit_and_shows_no_later_step(run):
    requests = run[2][0].requests
    assert max(len(own.context_ids) for own in requests) == 2
    forced = [own for own in requests if own.horizon == 1 and "val" in own.context_ids[0]][20:48]
    latest = [float(own.observation.states[0, :, 0].max()) for own in forced]
    assert latest == pytest.approx(SPEED * np.arange(28))
    assert [int(own.observation.visible[0, :, 0].sum()) for own in forced[:9]] == [*range(1, 9), 8]


@pytest.mark.integration
def test_saved_predictions_score_alike(run):
    again = wp.score(run[3], metrics="long_horizon_*", bootstrap=50)
    (results,) = again.summary["results"].values()
    for model, own in run[1].items():
        assert results[model]["metrics"] == own["metrics"]


@pytest.mark.integration
def test_a_context_fails_if_a_teacher_forced_step_is_not_finite(folder):
    def fragile(state, columns):
        return np.where(state[:, :1] > 1, np.nan, state), 0  # Only the fast episode gets there.

    result = wp.evaluate(Stepping("fragile", fragile), folder, metrics="long_horizon_score")
    ((own,),) = (models.values() for models in result.summary["results"].values())
    assert [failure["kind"] for failure in own["failures"]] == ["non_finite"]
    assert own["metrics"]["long_horizon_score"]["n"] == 1


@pytest.mark.integration
def test_an_error_of_a_fifth_on_each_axis_scores_064_on_branches_too():
    class Off(wp.Model):
        capabilities = wp.Capabilities("off", privileged=True)

        def predict_future(self, request):
            future = np.asarray(request.privileged.futures)[:, None] + np.float32(0.2)
            return wp.Predictions(request.context_ids, request.branch_ids, future)

    models = [Off(), "oracle", "action-agnostic", "pixel-oracle"]
    result = wp.evaluate(models, "pointmass", contexts=6, horizon=20, metrics="long_horizon_*,ade")
    results = result.summary["results"]["pointmass"]
    assert results["off"]["metrics"]["long_horizon_score"]["mean"] == pytest.approx(0.64, abs=1e-6)
    assert results["oracle"]["metrics"]["long_horizon_score"]["mean"] == 1
    assert results["action-agnostic"]["metrics"]["long_horizon_position_h1"]["mean"] > 1e-3
    assert "step by step" in results["pixel-oracle"]["skipped"]["long_horizon_score"]
    assert "long_horizon_position_h20" in results["pixel-oracle"]["metrics"]
