"""Reports of the walk, which has no arm, discrete actions, and episodes that end."""

import copy
import re
from xml.etree import ElementTree

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.evaluation.summary.verdicts import verdict
from wamprobe_jax.reporting import files
from wamprobe_jax.reporting.charts.branches import branch_picture, named_branches
from wamprobe_jax.reporting.content.findings import run_findings
from wamprobe_jax.reporting.display import print_result

ARM_WORDS = re.compile(r"(?<![a-z])(arm|robot|expert)s?(?![a-z])", re.IGNORECASE)


@pytest.fixture(scope="module")
def suite(episodic):
    walk = episodic.Walk(discrete=True, policy=lambda observation: 1)
    return wp.suite(walk, contexts=16, branches=4, horizon=8)


@pytest.fixture(scope="module")
def walked(episodic, suite):
    def states_alone(state, action):
        return episodic.true_step(state, action).next_state

    models = [wp.from_jax(episodic.true_step, name="mine"), wp.from_jax(states_alone)]
    return wp.evaluate([*models, "action-agnostic", "action-only"], suite, bootstrap=200)


@pytest.mark.parametrize("format_", ["html", "markdown", "latex", "card"])
def test_nothing_speaks_of_an_arm(walked, format_):
    text = files.render(walked, format_).rpartition("</style>")[2]
    assert not ARM_WORDS.search(text)
    for said in ("training SD", "action_cost_spearman", "reward_error", "termination_accuracy"):
        assert said in text.replace("\\_", "_")


def test_the_remedy_for_ranking_comes_before_the_metrics(walked, capsys, monkeypatch):
    remedy = "ranking is skipped for states_alone, as the model predicts no rewards: return"
    page = files.render(walked, "html")
    assert page.index(remedy) < page.index('class="panel"')
    assert "more, which doctor lists" in page
    assert "own</td><td></td><td>the benchmark&#39;s own" in page
    monkeypatch.setenv("COLUMNS", "80")
    print_result(walked)
    printed = " ".join(capsys.readouterr().out.split())
    assert "spearman ↑ action_cost_spearman" in printed
    assert all(said in printed for said in (remedy, "reward_error", "termination_brier"))
    assert not ARM_WORDS.search(printed)


def test_a_picture_shows_choices_and_stops_with_the_episode(walked, suite):
    examples = [own for by in walked.examples["examples"]["walk"].values() for own in by.values()]
    example = max(examples, key=lambda own: sum(map(bool, own["ends"])))
    row = suite.contexts.ids.tolist().index(example["context_id"])
    lengths, fell = suite.valid[row].sum(1), suite.terminated[row].any(1)
    assert fell.any()
    assert example["ends"] == np.where(fell, lengths, None).tolist()
    assert [column["name"] for column in example["columns"]] == ["x", "count"]
    picture = ElementTree.fromstring(branch_picture(named_branches(example, has_arm=False), "m"))
    choices = " ".join(map(str, suite.actions[row, 0, : lengths[0], 0]))
    assert f"policy: {choices}" in picture.itertext()
    paths = [line.get("points").split() for line in picture.findall("{*}polyline")]
    assert [len(path) - 1 for path in paths[3::-1]] == lengths.tolist()
    assert len(picture.findall("{*}path[@class='stop']")) == 4 * fell.sum()


def test_the_pictured_columns_are_the_most_moved_and_the_worst_predicted():
    truth = np.arange(2)[None, :, None, None] * np.ones((2, 1, 3, 1)) * [1, 0, 5, 2, 3]
    result = wp.score(predicted=truth + np.eye(5)[1], truth=truth, name="mine", metrics="ade")
    (by_model,) = result.examples["examples"].values()
    names = [column["name"] for column in by_model["mine"]["worst"]["columns"]]
    assert [name[-3:] for name in names] == ["[2]", "[4]", "[1]"]


@pytest.mark.parametrize(
    ("objects", "code"), [([-0.05, 0.05], "misses_object"), ([-0.9, -0.8], "wrong_way")]
)
def test_a_verdict_on_objects_names_an_arm_only_if_there_is_one(objects, code):
    entries = {"cda": {"ci": [0.8, 0.9], "mean": 0}, "cda_objects": {"ci": objects, "mean": 0}}
    assert "the arm" in verdict(entries, None).sentence
    armless = verdict(entries, None, has_arm=False)
    assert (armless.code, ARM_WORDS.search(armless.sentence)) == (code, None)


def test_right_motion_with_a_useless_ranking_is_the_first_finding(walked):
    results = copy.deepcopy(walked.summary["results"])
    mine = results["walk"]["mine"]
    mine["verdict"]["code"] = "follows"
    mine["metrics"]["spearman"] |= {"mean": 0.0, "ci": [-0.2, 0.2]}
    assert not [found for found in run_findings(results) if "moves rightly" in found.text]
    mine["metrics"]["spearman"] |= {"mean": 0.0, "ci": [0.0, 0.0]}
    assert "ranks actions no better than chance" in run_findings(results)[0].text
    mine["metrics"]["spearman"] |= {"mean": -0.9, "ci": [-1.0, -0.8]}
    assert "ranks actions backwards: its spearman is -0.90" in run_findings(results)[0].text


def test_a_ranking_that_the_cost_explains_is_a_finding(walked):
    results = copy.deepcopy(walked.summary["results"])
    cost = results["walk"]["mine"]["metrics"]["action_cost_spearman"]
    cost |= {"mean": 0.6, "ci": [0.4, 0.8]}
    assert not [found for found in run_findings(results) if "cost" in found.lead]
    cost |= {"mean": 0.92, "ci": [0.9, 0.94]}
    assert "ranks the branches at 0.92" in run_findings(results)[0].text


@pytest.mark.integration
def test_the_page_in_a_browser(walked, page_faults, tmp_path):
    assert page_faults(files.write_reports(walked, tmp_path, ["html"])[0]) == []
