"""A finished research task's record, as version 1 wrote it: `rssm` on pong, and a crash."""

import json
from pathlib import Path

import pytest

from wamprobe_jax.research.records import read_record, write_record

SAMPLE = Path(__file__).parent / "v1-research"
PARTS = ("position", "alive", "terminal")


def test_the_record_opens_with_its_scores_and_gives_the_same_summary(tmp_path):
    record = read_record(SAMPLE)
    assert [own.status for own in record.tries] == ["scored", "crashed"]
    assert record.seconds_left() == pytest.approx(21600 - 183.7 - 11.3)
    assert record.final.counterfactual.metrics["cda"].mean == pytest.approx(0.8106, abs=5e-5)
    write_record(tmp_path, record)
    assert (tmp_path / "summary.tsv").read_text() == (SAMPLE / "summary.tsv").read_text()


def test_its_final_scores_show_each_horizon_and_the_contexts_behind_each_mean(cli):
    metrics = read_record(SAMPLE).final.test.metrics
    # Its data is not kept beside it, so the scores are followed by that error.
    rows = [line.split() for line in cli("research", "status", SAMPLE)[1].splitlines()]
    for step in (1, 10, 20):
        means = [metrics[f"long_horizon_{part}_h{step}"].mean for part in PARTS]
        (shown,) = (row[1:] for row in rows if row[:1] == [str(step)] and "scored" not in row)
        assert list(map(float, shown)) == pytest.approx(means, abs=5e-5)
    # The action moves the ball or the rival in only some of the 128 contexts.
    (objects,) = (row for row in rows if "cda_objects" in row)
    assert (
        int(objects[-1]) == read_record(SAMPLE).final.counterfactual.metrics["cda_objects"].n < 128
    )


def test_it_compares_without_its_data_or_its_scorer(cli):
    code, out, _ = cli("research", "compare", SAMPLE, SAMPLE, "--json")
    expected = {"mean": pytest.approx(0.8828, abs=5e-5), "wins": 0, "tries": 2, "failed_tries": 1}
    assert (code, json.loads(out)["a"]) == (0, expected)
