"""`study checkpoints`, on checkpoints that hold one number: how far an action moves the point."""

import shutil

import numpy as np
import pytest
import yaml
from scipy import stats

import wamprobe_jax as wp
from wamprobe_jax.storage.documents import checked, read_yaml, shipped_configs
from wamprobe_jax.studies.checkpoints.study import Settings
from wamprobe_jax.studies.subjects import derived_seed

MODEL = """
import os
import numpy as np
import wamprobe_jax as wp

def step(gain, x, a):
    return x.at[:2].set((x[:2] + gain * a).clip(0, 1))

def load(checkpoint_path):
    with open(checkpoint_path + ".log", "a") as log:
        log.write("x")
    assert not os.path.exists(checkpoint_path + ".busy")
    return wp.from_jax(step, params=np.load(checkpoint_path) * np.load(__file__ + ".npy"))
"""
GAINS = dict(zip(range(10, 80, 10), [-0.05, 0.01, 0.04, 0.075, 0.06, 0.3, 0.2], strict=True))
PLANNER = {"kind": "shooting", "candidates": 8, "horizon": 4, "execute": 2}
RETURNS = np.array([0, 3, 4, 9, 7, 1, 2])[:, None] + np.random.default_rng(0).normal(size=(7, 6))


@pytest.fixture
def study(tmp_path):
    """Runs the study from a config whose paths are relative to itself."""
    (tmp_path / "run").mkdir()
    (tmp_path / "model.py").write_text(MODEL)
    np.save(tmp_path / "model.py.npy", np.float32(1))
    for step, gain in GAINS.items():
        np.save(tmp_path / f"run/step-{step}.npy", np.float32(gain))
    rows = [f"{10 + 10 * row},{column},{value}" for (row, column), value in np.ndenumerate(RETURNS)]
    (tmp_path / "returns.csv").write_text("\n".join(["step,seed,return", *rows]))
    config = {"hypothesis": "-", "checkpoints": "run/*.npy", "outcomes": "returns.csv"}
    config |= {"by": "step", "pair": "seed", "model": "model.py:load", "bootstrap": 50}
    config |= {"benchmark": {"source": "pointmass", "horizon": 4, "branches": 6}, "contexts": 16}
    config |= {"metrics": ["ade"], "episodes": 0, "steps": 9, "planner": PLANNER}
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(config))
    return lambda **keys: wp.study("checkpoints", config=tmp_path / "study.yaml", **keys)


def loads(folder):
    """The steps of the checkpoints that were loaded since the last call."""
    logs = {step: folder / f"run/step-{step}.npy.log" for step in GAINS}
    loaded = [step for step, log in logs.items() if log.exists()]
    for log in logs.values():
        log.unlink(missing_ok=True)
    return loaded


def means(result, column):
    return [row[column]["mean"] for row in result.document["tables"]["checkpoints"]]


def test_the_landers_config_is_valid_and_states_its_hypothesis():
    configs = shipped_configs("studies")
    own = read_yaml(configs["checkpoints-lander"])
    settings = checked(Settings, read_yaml(configs["checkpoints"]) | own, "lander")
    assert settings.metrics[0] == "decision_regret"
    assert "decision_regret" in own["hypothesis"]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        pytest.param(
            {"option": "weights"},
            "None of the 7 checkpoints loads. step-10.npy: .*checkpoint_path",
            marks=pytest.mark.integration,
        ),
        ({"model": []}, "Give --model"),
        ({"value": "retrun"}, "Did you mean 'return'"),
        ({"by": "seed", "pair": "step"}, "matches 0 of 7 checkpoints"),
        ({"checkpoints": "nowhere"}, "no folder"),
        ({"metrics": []}, "give metrics, or episodes"),
        ({"metrics": ["adee"]}, "Did you mean 'ade'"),
    ],
)
def test_bad_input_is_refused_before_the_folder_is_made(study, tmp_path, keys, message):
    with pytest.raises(wp.InputError, match=message):
        study(output=tmp_path / "out", **keys)
    assert not (tmp_path / "out").exists()


@pytest.mark.integration
def test_scores_correlations_and_picks_are_those_of_other_means(study, tmp_path, page_faults):
    result = study(metrics=["decision_regret", "ade"], episodes=3, output=tmp_path / "out")
    tables, outcome = result.document["tables"], RETURNS.mean(1)
    assert means(result, "outcome") == pytest.approx(outcome)

    path, seed = tmp_path / "run/step-30.npy", derived_seed(0, "predictors")
    model = {"source": f"{tmp_path}/model.py:load", "options": {"checkpoint_path": str(path)}}
    model["name"], shared = "m", {"seed": seed, "bootstrap": 50}
    sizes = {"contexts": 16, "horizon": 4, "branches": 6}
    alone = wp.evaluate(model, "pointmass", metrics="ade", **sizes, **shared).scalars()
    assert means(result, "ade")[2] == pytest.approx(alone["pointmass/m/ade"])
    played = wp.mpc(
        model, "pointmass", planner=PLANNER, episodes=3, steps=9, references="random", **shared
    )
    gain = played.scalars()["pointmass/m/utility_gain"]
    assert means(result, "3_episodes")[2] == pytest.approx(gain)

    correlations = {row["score"]: row["correlation"]["mean"] for row in tables["correlations"]}
    picks = {row["picked by"]: row for row in tables["picks"]}
    for name, sign in {"decision_regret": -1, "ade": -1, "3_episodes": 1}.items():
        scores = sign * np.float32(means(result, name))
        assert correlations[name] == pytest.approx(stats.spearmanr(scores, outcome)[0], abs=1e-5)
        earned = outcome[scores == scores.max()].mean()
        assert picks[name]["its return"]["mean"] == pytest.approx(earned)
    assert correlations["a later step"] == pytest.approx(
        stats.spearmanr(range(7), outcome)[0], abs=1e-5
    )
    # The true gain is 0.075, so that checkpoint has no error.
    assert picks["ade"]["checkpoint"] == "40"
    paired = stats.ttest_rel(RETURNS[3], RETURNS[-1]).confidence_interval()
    assert picks["ade"]["less the last"]["ci"] == pytest.approx(paired)
    assert picks["at random"]["its return"]["mean"] == pytest.approx(RETURNS.mean())
    assert page_faults(tmp_path / "out/report.html") == []


@pytest.mark.integration
def test_a_cost_with_one_row_each_is_picked_low_and_has_no_ceiling(study, tmp_path):
    rows = [f"step-{step}.npy,{abs(gain - 0.075)}" for step, gain in GAINS.items()]
    (tmp_path / "costs.csv").write_text(
        "\n".join(["step,cost,seed", *(f"{row},0" for row in rows)])
    )
    result = study(outcomes=tmp_path / "costs.csv", value="cost", better="lower")
    tables = result.document["tables"]
    assert [row["score"] for row in tables["correlations"]] == ["ade", "a later step"]
    assert tables["correlations"][0]["correlation"]["mean"] > 0.9
    assert tables["picks"][0]["its cost"] == {"mean": 0, "ci": [None, None]}
    assert tables["picks"][-1]["checkpoint"] == "40"
    assert "measures better than a random checkpoint" in result.outcome.findings[-1][0]


@pytest.mark.integration
def test_failed_checkpoints_are_recorded_and_only_they_are_scored_again(study, tmp_path):
    damaged, diverged = tmp_path / "run/step-20.npy", tmp_path / "run/step-50.npy"
    damaged.write_bytes(b"cut")
    np.save(diverged, np.float32("nan"))
    first = study(output=tmp_path / "out")
    failures = {row["checkpoint"]: row["error"] for row in first.document["tables"]["failures"]}
    assert (list(failures), first.failure_count) == ([damaged.name, diverged.name], 2)
    assert "failed everywhere" in failures[diverged.name]
    assert means(first, "outcome") == pytest.approx(RETURNS.mean(1)[[0, 2, 3, 5, 6]])

    shutil.copy(tmp_path / "run/step-10.npy", damaged)
    np.save(diverged, np.float32(0.06))
    loads(tmp_path)
    second = study(output=tmp_path / "out")
    # The first shows what the model needs, and the last checks the stored scores.
    assert (loads(tmp_path), second.failure_count) == ([10, 50, 70], 0)
    assert means(second, "ade")[:2] == [means(first, "ade")[0]] * 2
    assert not (tmp_path / "out/.wamprobe-resume").exists()


@pytest.mark.integration
def test_kept_scores_outlast_a_failure_but_not_an_unseen_change(study, tmp_path):
    before = means(study(scores_path=tmp_path / "scores"), "ade")
    loads(tmp_path)
    (busy := tmp_path / "run/step-70.npy.busy").touch()
    assert means(study(scores_path=tmp_path / "scores"), "ade") == before[:-1]
    assert loads(tmp_path) == [10, 60, 70]

    busy.unlink()
    np.save(tmp_path / "model.py.npy", np.float32(0.075 / 0.06))
    after = means(study(scores_path=tmp_path / "scores"), "ade")
    assert (np.argmin(before), np.argmin(after)) == (3, 4)
