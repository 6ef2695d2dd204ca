"""Two sets of finished tasks."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

from wamprobe_jax.research.records import read_record, write_record

SAMPLE = Path(__file__).parent.parent / "formats" / "v1-research"
A = [0.50, 0.61, 0.72, 0.43, 0.54, 0.65]
B = [0.58, 0.60, 0.79, 0.48, 0.57, 0.76]


def finish(folder, score, *, tries=1, **settings):
    record = read_record(SAMPLE)
    final = replace(record.final, test=replace(record.final.test, score=score))
    own = tuple(replace(record.tries[0], number=n + 1) for n in range(tries))
    changed = replace(record.settings, **settings)
    write_record(Path(folder), replace(record, settings=changed, tries=own, final=final))


def test_tasks_pair_by_their_settings_and_the_test_is_scipys(cli):
    for n, (a, b) in enumerate(zip(A, B, strict=True)):
        task = {"benchmark": f"game{n // 2}", "starter": ["rssm", "d3pm"][n % 2]}
        finish(f"a/{n}", a, tries=2, **task)
        finish(f"b/deeper/{9 - n}", b, tries=n + 1, **task)
    code, out, _ = cli("research", "compare", "a", "b", "--json")
    found, differences = json.loads(out), np.subtract(B, A)
    expected = scipy.stats.permutation_test((differences,), np.mean, permutation_type="samples")
    assert (code, found["p_value"]) == (0, pytest.approx(expected.pvalue))
    assert found["ci"][0] < found["difference"] == pytest.approx(0.055)
    assert [(found[side]["tries"], found[side]["wins"]) for side in "ab"] == [(12, 1), (21, 5)]
    assert "Tries: 21, of which 0 failed" in cli("research", "compare", "a", "b")[1]


def test_one_pair_has_no_interval_and_its_starters_may_differ(cli):
    finish("a", 0.5, better="lower")
    finish("b", 0.25, better="lower", starter="d3pm", budget_seconds=60)
    found = json.loads(cli("research", "compare", "a", "b", "--json")[1])
    assert (found["ci"], found["p_value"], found["b"]["wins"]) == ([None, None], 1, 1)
    assert "time limits differ" in found["notes"][0]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"benchmark": "other"}, "has no partner"),
        ({"test_identity": "other"}, "different test data"),
        ({"metric_version": 99}, "One test takes one metric"),
        ({"score": None}, "has no test score"),
    ],
    ids=["benchmark", "data", "metric", "failed"],
)
def test_sets_that_do_not_pair_are_refused(cli, change, cause):
    finish("a/1", 0.5)
    finish("b/1", **{"score": 0.5, **change})
    code, _, err = cli("research", "compare", "a", "b")
    assert (code, cause in err) == (2, True)


def test_no_task_is_left_out_or_counted_twice(cli):
    for folder in ("a/1", "b/1", "b/2"):
        finish(folder, 0.5)
    assert "both have" in cli("research", "compare", "a", "b")[2]
    write_record(Path("b/2"), replace(read_record(SAMPLE), final=None))
    assert "is not finished" in cli("research", "compare", "a", "b")[2]
