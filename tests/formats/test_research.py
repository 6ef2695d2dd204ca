"""A finished research task's record, as version 1 wrote it: `rssm` on pong, and a crash."""

import json
from pathlib import Path

import pytest

from wamprobe_jax.research.records import read_record, write_record

SAMPLE = Path(__file__).parent / "v1-research"


def test_the_record_opens_with_its_scores_and_gives_the_same_summary(tmp_path):
    record = read_record(SAMPLE)
    assert [own.status for own in record.tries] == ["scored", "crashed"]
    assert record.seconds_left() == pytest.approx(21600 - 183.7 - 11.3)
    assert record.final.counterfactual.metrics["cda"].mean == pytest.approx(0.8106, abs=5e-5)
    write_record(tmp_path, record)
    assert (tmp_path / "summary.tsv").read_text() == (SAMPLE / "summary.tsv").read_text()


def test_it_compares_without_its_data_or_its_scorer(cli):
    code, out, _ = cli("research", "compare", SAMPLE, SAMPLE, "--json")
    expected = {"mean": pytest.approx(0.8828, abs=5e-5), "wins": 0, "tries": 2, "failed_tries": 1}
    assert (code, json.loads(out)["a"]) == (0, expected)
