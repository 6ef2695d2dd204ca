import numpy as np
import pytest
import yaml
from scipy import stats

import wamprobe_jax as wp
from wamprobe_jax.storage.documents import checked, read_yaml, shipped_configs
from wamprobe_jax.studies import base
from wamprobe_jax.studies.agreement import agreement
from wamprobe_jax.studies.predictors import Settings
from wamprobe_jax.studies.subjects import derived_seed

NAME = "offline-vs-closed-loop"
PLANNER = {"kind": "shooting", "candidates": 8, "horizon": 4, "execute": 2, "warm_start": False}
SMALL = {"benchmark": "pointmass", "episodes": 8, "steps": 9, "planner": PLANNER, "bootstrap": 50}


@pytest.mark.parametrize("world", ["blockpush", "mjx-push", "pendulum"])
def test_each_published_config_has_its_hypothesis_and_enough_models(world):
    configs = shipped_configs("studies")
    own = read_yaml(configs[f"{NAME}-{world}"])
    settings = checked(Settings, read_yaml(configs[NAME]) | own, world)
    assert "decision_regret" in own["hypothesis"]
    assert sum(t.runs * (len(t.at) + t.faulty) for t in settings.trained) >= 24


def test_a_config_that_names_no_decision_metric_gets_no_decision_suite_and_no_faults():
    configs = shipped_configs("studies")
    own = read_yaml(configs[NAME]) | read_yaml(configs[f"{NAME}-architectures"])
    settings = checked(Settings, own, "architectures")
    assert settings.decision_metrics == []
    assert {(training.runs, training.faulty) for training in settings.trained} == {(1, 0)}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"metrics": ["decision_regert"]}, "Did you mean 'decision_regret'"),
        ({"decisions": {"continuation": "best"}}, "continuation"),
        ({"trained": [{"architecture": "video", "at": [1], "faulty": 1}]}, "a model of states"),
    ],
)
def test_bad_settings_are_refused_before_any_training(tmp_path, keys, message):
    with pytest.raises(wp.InputError, match=message):
        wp.study(NAME, output=tmp_path / "out", **keys)
    assert not (tmp_path / "out").exists()


@pytest.mark.integration
def test_a_population_is_measured_on_decisions_and_on_other_episodes(tmp_path, page_faults):
    pytest.importorskip("flax")
    training = {"architecture": "mlp", "at": [60], "contexts": 16, "runs": 2, "faulty": 2}
    training["options"] = {"members": 1, "width": 8, "depth": 1, "unroll": 1}
    # The usual suite's own families of branches do not stand in the way of the decision suite.
    config = SMALL | {"benchmark": {"source": "pointmass", "families": ["perturbed"]}}
    config |= {"hypothesis": "-", "seed": 3, "contexts": 16, "decisions": {"branches": 6}}
    config |= {"trained": [training], "baselines": ["oracle"]}
    config["metrics"] = ["ade", "decision_regret", "decision_optimism"]
    (tmp_path / "study.yaml").write_text(yaml.safe_dump(config))
    result = wp.study(NAME, config=tmp_path / "study.yaml", output=tmp_path / "out")
    models, rows = (result.document["tables"][name] for name in ("models", "correlations"))

    assert [row["family"] for row in models] == [*["mlp-run1"] * 3, *["mlp-run2"] * 3, "oracle"]
    assert len({row["faults"] for row in models}) == 5
    assert len({row["ade"]["mean"] for row in models}) == 7
    # The suite has 16 * 6 * 4 steps, and an episode 5 decisions of 8 * 4.
    costs = {row["metric"]: row["model steps"] for row in rows}
    assert (costs["decision_regret"], costs["3_episodes"]) == (384, 480)
    gains, found = [row["utility_gain"]["mean"] for row in models], {}
    for row, sign in zip(rows, (-1, -1, -1, 1), strict=True):
        scores = [sign * own[row["metric"]]["mean"] for own in models]
        found[row["metric"]] = stats.spearmanr(np.float32(scores), np.float32(gains))[0]
        assert row["all 7 models"]["mean"] == pytest.approx(found[row["metric"]], abs=1e-5)
    assert (
        f"a lead of {found['decision_regret'] - found['ade']:z.3g}" in result.outcome.findings[0][1]
    )
    assert "whole families of models, of which there are 3" in result.outcome.notes[0]

    others = {"episodes": 3, "steps": 9, "seed": derived_seed(3, "predictors"), "bootstrap": 50}
    played = wp.mpc("oracle", "pointmass", planner=PLANNER, references="random", **others)
    gain = played.scalars()["pointmass/oracle/utility_gain"]
    assert models[-1]["3_episodes"]["mean"] == pytest.approx(gain)
    assert page_faults(tmp_path / "out/report.html") == []


@pytest.mark.integration
def test_two_families_give_a_correlation_and_no_interval():
    settings = base.Settings(hypothesis="-", bootstrap=10)
    found = agreement({"ade": [4, 3, 1, 2]}, [1, 2, 3, 4], settings, ["a", "a", "b", "b"])
    # Two ranks are swapped, so it is 1 - 6 * 2 / (4 * 15).
    assert found.correlations["ade"] == {"mean": pytest.approx(0.8), "ci": [None, None]}
