from xml.etree import ElementTree

import wamprobe_jax as wp
from wamprobe_jax.studies.base import Outcome, Table
from wamprobe_jax.studies.run import StudyResult


def shown(thing):
    """Its rows, and all its text. Nothing in it may reach the rest of the notebook."""
    root = ElementTree.fromstring(thing._repr_html_())
    plain = {"div", "p", "b", "small", "code", "table", "thead", "tbody", "tr", "th", "td"}
    assert {element.tag for element in root.iter()} <= plain
    rows = [["".join(cell.itertext()) for cell in row] for row in root.iter("tr")]
    return rows, "".join(root.itertext())


def test_a_run_shows_each_models_verdict_and_scores(result, models, name):
    (header, *rows), text = shown(result)
    assert [row[0] for row in rows] == [name, "oracle*", "wrong-direction*"]
    assert rows[2][1] == "moves the wrong way"
    assert rows[2][header.index("cda ↑")].startswith("-1.000 [")
    assert f"{name} has failures in {models[name]['failure_count']} context" in text
    assert "Partial" not in text
    result.summary["partial"] = True
    assert "Partial result" in shown(result)[1]


def test_a_long_table_is_cut_and_says_so(result, multiply):
    multiply([f"m{n}" for n in range(97)])
    rows, text = shown(result)
    assert len(rows) == 1 + 60
    assert "And 40 more rows." in text


def test_a_comparison_shows_its_differences(result):
    comparison = wp.compare(
        result, result, model_a="oracle", model_b="wrong-direction", metrics="cda", bootstrap=50
    )
    (header, row), text = shown(comparison)
    cells = dict(zip(header, row, strict=True))
    assert (cells["mean a"], cells["mean b"], cells["b is"]) == ("1.000", "-1.000", "worse")
    assert "wrong-direction (b) against oracle (a)" in text


def test_a_study_shows_its_tables_and_findings():
    table = Table("t", "Gains", [{"model": "<i>", "gain": {"mean": 0.5, "ci": [0.25, 0.75]}}])
    outcome = Outcome([("<u> wins.", "By `ade`.")], [table])
    settings = {"hypothesis": "It wins.", "confidence": 0.9}
    rows, text = shown(StudyResult("noise", "Why?", settings, outcome, {}, None))
    assert rows == [["model", "gain"], ["<i>", "0.500 [0.250, 0.750]"]]
    assert "<u> wins. By ade." in text
