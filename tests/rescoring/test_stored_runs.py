import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats as scipy_stats

from wamprobe_jax import rescore
from wamprobe_jax.bridges.libero.tasks import TASKS
from wamprobe_jax.core.criteria import clauses
from wamprobe_jax.core.criteria.compiler import compile_criterion
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.task import Criterion
from wamprobe_jax.rescoring import judging
from wamprobe_jax.simulation.outcomes import outcomes
from wamprobe_jax.storage import episodes as stored

CONFIGS = Path(__file__).parents[2] / "configs" / "criteria"
BOTH = "all: [{value: x, within: 1 cm, name: x}, {value: y, within: 1 cm, name: y}]"


def entries(rescored, model="m"):
    return rescored.document["results"]["b"]["models"][model]["criteria"]


def test_rates_flips_and_near_misses(store):
    x = np.repeat([0.005, 0.012, 0.025, 0.5], [4, 10, 20, 66])
    rescored = rescore(store(x), scale=[3, 0.1])
    own, loose, tight = entries(rescored).values()
    assert [entry["mean"] for entry in (own, loose, tight)] == [0.04, 0.34, 0]
    assert loose["ci"] == pytest.approx(list(scipy_stats.binomtest(34, 100).proportion_ci()))
    assert (loose["flips"]["gained"], loose["flips"]["lost"], tight["flips"]["lost"]) == (30, 0, 4)
    assert (tight["flips"]["p"], loose["flips"]["q"]) == pytest.approx((2 / 16, 4 * 0.5**30))
    assert own["near"] == {"count": 10, "share": 10 / 96}
    rows = rescored.episodes().to_pylist()
    assert [row["flip"] for row in rows[100:200]] == [None] * 4 + ["gained"] * 30 + [None] * 66
    assert [row["scale_needed"] for row in rows[:100]] == pytest.approx(x / 0.01, rel=1e-6)


@pytest.mark.parametrize(("when", "steps"), [("end", 1), ("any", 1), ("held", 3)])
def test_verdicts_are_those_of_a_run_and_the_curve_is_that_of_looser_criteria(
    store, monkeypatch, when, steps
):
    monkeypatch.setattr(stored, "_NUMBERS_PER_GROUP", 3000)
    monkeypatch.setattr(judging, "_STEPS_AT_ONCE", 300)
    x, y = np.random.default_rng(0).normal(0, 0.02, (2, 400, 7))
    condition = "(abs(x - goal) < 0.01 or y > 0.03) and not norm([x, y]) < 0.004"
    folder = store(x, y, own=Criterion("own", condition, when, steps))
    played = [own for *_, own in stored.read_episodes(folder / "episodes")]
    states, valid = np.concatenate([own.states for own in played]), np.ones((400, 1, 7), bool)
    run = outcomes(played[0].task, states[:, None, 1:], states[:, 0], valid, tuple(range(1, 8)))

    rescored = rescore(folder, scale=[0.25, 0.5, 2, 4])
    np.testing.assert_array_equal(rescored.judged[0].verdicts["own"].values, run.successes[:, 0])
    own, *scaled = entries(rescored).values()
    curve = dict(zip(own["curve"]["scale"], own["curve"]["mean"], strict=True))
    assert [curve[scale] for scale in (0.25, 0.5, 2, 4)] == [entry["mean"] for entry in scaled]
    assert curve[0.5] < curve[1] == own["mean"] < curve[2]
    assert (np.diff(own["curve"]["mean"]) >= 0).all()


def test_which_clause_failed(store, file):
    x = [[0, 0], [0, 1], [1, 1], [1, 1], [0, 0]]
    y = [[0, 0], [1, 0], [0, 0], [1, 1], [1, 1]]
    rescored = rescore(store(x, y), file("c.yaml", f"{{name: both, when: any, {BOTH}}}"))
    found = entries(rescored)["both"]["by_task"]["line"]
    assert found["clauses"] == [{"name": name, "failed": 2, "alone": 1} for name in "xy"]
    assert found["never_together"] == 1
    said = rescored.episodes()["failed_clauses"].to_pylist()[5:]
    assert said == [None, "each is met, but never together", "x", "x; y", "y"]


def test_an_unstable_episode_is_named_and_is_no_failure(store):
    rescored = rescore(store([[0, 0], [0, np.nan], [1, 1]]))
    own = entries(rescored)["near"]
    assert (own["mean"], own["unstable"], own["worst_case_mean"]) == (0.5, 1, 1 / 3)
    assert "1 of 3 episodes went unstable, and are in no rate: 1 of m" in str(rescored.document)


def test_stored_successes_are_checked(store):
    document = rescore(store([0, 1, 1], successes=np.array([True, False, True]))).document
    assert document["results"]["b"]["reproduced"] == {"episodes": 3, "differing": 1}
    assert "stored states: 2 of m" in document["warnings"][0]


def test_averages_say_what_they_weight(store):
    store([0] * 9 + [1], task="easy")
    own = entries(rescore(store([0] * 10 + [1] * 90, task="hard", part=1)))["near"]
    assert (own["mean"], own["weighted_by"]) == (19 / 110, "episode")
    assert (own["tasks_equally"]["mean"], own["tasks_equally"]["weighted_by"]) == (0.5, "task")


def test_a_ranking_that_changes_is_tested_on_the_episodes_that_pair(store):
    store(np.repeat([0, 1], 20), model="sharp")
    for part, first in enumerate([20, 0]):
        folder = store([0.015] * 20, model="steady", part=part, first=first)
    (ranking,) = rescore(folder, scale=2).document["results"]["b"]["rankings"]
    assert ranking["ranks"] == {
        "near": {"sharp": 1, "steady": 2},
        "near x2": {"sharp": 2, "steady": 1},
    }
    (swap,) = ranking["reversals"]
    assert (swap["before"]["difference"], swap["after"]["difference"]) == (-0.5, 0.5)
    assert swap["clear"]
    assert swap["after"]["p"] == pytest.approx(2 * 0.5**20)


def test_a_run_with_a_looser_test_is_judged_like_the_first(store):
    old = store([0.02] * 5, run="old")
    new = store([0.02] * 5, run="new", own=Criterion("near", "distance(x, goal) < 0.03"))
    rescored = rescore([old, new])
    assert [entries(rescored, f"m ({run})")["near"]["mean"] for run in ("old", "new")] == [0, 0]
    assert "m (new) was run under another criterion" in rescored.document["warnings"][0]


def test_runs_with_other_time_limits_are_warned_of(store):
    short, alike, long = (
        store([[0] * n], run=run) for run, n in zip("abc", (2, 2, 3), strict=True)
    )
    assert not rescore([short, alike]).document["warnings"]
    assert "m (a) had 2; m (c) had 3" in rescore([short, long]).document["warnings"][0]


def test_a_criterion_may_differ_by_task_but_must_cover_them_all(store, file):
    store([0.02], task="a")
    folder = store([0.02], task="c", part=1)
    first = "criteria:\n- {name: mine, tasks: [a], own: true, scale: 3}\n"
    with pytest.raises(InputError, match="leaves out the task 'c'"):
        rescore(folder, file("c.yaml", first))
    assert entries(rescore(folder, file("c.yaml", first), task="a"))["mine"]["mean"] == 1
    both = file("c.yaml", first + "- {name: mine, tasks: c, own: true}")
    assert entries(rescore(folder, both))["mine"]["mean"] == 0.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{name: c, value: z, below: 1 cm}", r"c\.yaml, criterion 'c', .*Unknown field 'z'"),
        ("{name: c, contact: x}", "cannot show contact with 'x'"),
        ("{name: c, own: true, when: held, steps: 3}", "no episode has over 1"),
        ("{name: near, own: true, scale: 2}", "another name"),
        ("{name: c, tasks: [lin], own: true}", "Did you mean 'line'"),
        ("criteria: [{name: c, own: true}, {name: c, own: true}]", "Two criteria"),
        ("criteria: [{own: true}]", "criterion 1 needs a `name`"),
        ("{name: c, own: true, schema_version: 2}", "schema_version"),
        ("{name: c, own: true, fields: {x: {unit: furlong}}}", "Unknown unit 'furlong'"),
        ("", "criteria"),
    ],
)
def test_a_fault_in_a_file_is_named(store, file, text, message):
    with pytest.raises(InputError, match=message):
        rescore(store([0]), file("c.yaml", text))


def test_parts_that_do_not_belong_together_are_refused(store):
    store([0, 0])
    with pytest.raises(InputError, match="episode '1' more than once"):
        rescore(store([0], part=1, first=1))
    with pytest.raises(InputError, match="different runs"):
        rescore(store([[0, 0]], part=1, first=2))


@pytest.mark.parametrize("name", TASKS)
def test_a_libero_goal_is_the_conjunction_of_its_clauses(name):
    task = TASKS[name].task
    rule = compile_criterion({"name": "own", "own": True}, task)
    assert rule.criterion.when == "any"
    states = np.random.default_rng(0).normal(0, 0.03, (20_000, task.layout.size))
    states *= np.geomspace(0.1, 20, len(states))[:, None]
    states[:, task.layout.column_mask("object")] += np.linspace(0, 0.2, len(states))[::-1, None]
    if name == "push-plate":
        states[:, task.layout.columns("plate")] += [[-0.24, 0.02, 0]]
    met = task.layout.evaluate(task.success.condition, states, np)
    parts = [task.layout.evaluate(own.condition, states, np) for own in rule.clauses]
    np.testing.assert_array_equal(np.all(parts, 0), met)
    loose = task.layout.evaluate(clauses.loosened(task.success.condition, 2), states, np)
    assert 0 < met.sum() <= (met & loose).sum() < len(states)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("env", "criteria"),
    [
        ("blockpush", "blockpush.yaml"),
        ("gripper-catch", None),
        ("occluded-object", None),
        ("mjx-grasp", "mjx_grasp.yaml"),
    ],
)
def test_an_mpc_run_is_reproduced_and_looser_is_never_lower(cli, env, criteria):
    size = ["--episodes=3", "--steps=6"] if env == "mjx-grasp" else ["--episodes=64"]
    played = ["--world-model=noisy-linear", "--planner=shooting", f"--env={env}", *size]
    assert cli("mpc", *played, "--references=random", "--output=run")[0] == 0
    flags = [f"--scale={scale}" for scale in (0.5, 1, 1.5, 4)]
    flags += [f"--criteria={CONFIGS / criteria}"] if criteria else []
    code, out, _ = cli("rescore", "run", *flags, "--json")
    assert code == 0
    result = json.loads(out)["results"][env]
    stated = json.loads(Path("run/summary.json").read_text())["results"][env]
    assert list(result["models"]) == list(stated)
    episodes = sum(own["metrics"]["success"]["n"] for own in stated.values())
    assert result["reproduced"] == {"episodes": episodes, "differing": 0}
    for model, own in result["models"].items():
        first, *others = own["criteria"].values()
        assert first["mean"] == pytest.approx(stated[model]["metrics"]["success"]["mean"])
        means = [entry["mean"] for entry in others[-4:]]
        assert means == sorted(means)
        assert means[1] == first["mean"]


def test_steps_after_an_environments_end_are_ignored(store, file):
    # The first ends with a success at step 2, and the second falls at step 1.
    x = [[5, 0, np.nan, 5], [5, 0, 0, 0], [5, 5, 5, 0]]
    folder = store(
        x,
        rewards=np.array([[1, 1, 9, np.nan], [1, 9, 9, 9], [1, 1, 1, 1]], "f4"),
        lengths=np.array([2, 1, 4]),
        terminated=np.array([True, True, False]),
        success_flags=np.array([[0, 1, 0, 0], [0, 1, 1, 1], [0, 0, 0, 0]], bool),
        successes=np.array([True, False, False]),
    )
    criteria = """criteria:
      - {name: arrived, value: x, below: 1 m}
      - {name: stayed, value: x, below: 1 m, when: held, steps: 2}
      - {name: earned, condition: return > 1.5 and return < 2.5}
      - {name: jackpot, value: reward, above: 5, when: any}
      - {name: fell-early, condition: terminated and step < 2, when: any}
    """
    rescored = rescore(folder, file("criteria.yaml", criteria))
    won = {name: [] for name in rescored.document["results"]["b"]["criteria"]}
    for row in rescored.episodes().to_pylist():
        won[row["criterion"]] += [row["episode"]] * (row["outcome"] == "success")
    expected = {"own-flag": ["0"], "arrived": ["0", "2"], "earned": ["0"], "fell-early": ["1"]}
    assert won == {"stayed": [], "jackpot": [], **expected}
    [warning] = rescored.document["warnings"]
    assert "1 of 3 episodes were ended early by the environment, with a success" in warning


@pytest.mark.parametrize("has_flag", [True, False])
def test_a_success_before_the_last_step_did_not_end_the_episode(store, has_flag):
    # Both reach the goal at step 1. Only the first is still there when it ends, at step 2.
    x = np.array([[0, 0, 5, 5], [0, 5, 0, 0]])
    folder = store(
        x,
        own=Criterion("near", "distance(x, goal) < 0.01", "any"),
        rewards=np.zeros((2, 4), "f4"),
        lengths=np.array([2, 2]),
        terminated=np.array([True, True]),
        success_flags=x == 0 if has_flag else None,
        successes=np.array([True, True]),
    )
    [warning] = rescore(folder).document["warnings"]
    assert "1 of 2 episodes were ended early by the environment" in warning
