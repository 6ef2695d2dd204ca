import io

import pytest
from rich.console import Console

from wamprobe_jax.reporting.content.findings import run_findings
from wamprobe_jax.reporting.display import print_result


def printed(result, width=80, encoding="utf-8"):
    stream = io.TextIOWrapper(io.BytesIO(), encoding)
    print_result(result, Console(file=stream, width=width))
    return stream.buffer.getvalue().decode(encoding)


def flowed(result):
    return " ".join(printed(result).split())


@pytest.mark.parametrize("width", [40, 80, 140])
def test_no_interval_is_cut_at_any_width(result, models, width):
    result.folder = None
    text = printed(result, width)
    assert max(map(len, text.splitlines())) <= width
    for metric, digits in (("ade", 3), ("cda", 2), ("spearman", 2)):
        entry = models["wrong-direction"]["metrics"][metric]
        low, high = entry["ci"]
        assert entry["degenerate"] or f"[{low:.{digits}f},{high:.{digits}f}]" in text


def test_an_interval_with_no_spread_is_marked(result):
    # The oracle's error is 0 in every context.
    assert "[no spread]" in printed(result)
    assert "[0.000,0.000]" not in printed(result)


def test_verdicts_failures_notes_and_the_report_are_named(result, models):
    result.summary |= {"partial": True, "notes": ["Something was left out."]}
    text = flowed(result)
    assert (
        f"wrong-direction moves the wrong way: {models['wrong-direction']['verdict']['test']}"
        in text
    )
    assert f"mine has failures in {models['mine']['failure_count']} contexts (non_finite)" in text
    for said in ("Partial result", "Note: Something was left out.", "* Privileged", "worst case"):
        assert said in text
    assert text.endswith(f"Report: {result.folder / 'report.html'}")


def test_names_are_never_markup(result, name):
    assert f"{name} has failures" in flowed(result)


def test_a_failure_message_cannot_drive_the_terminal(result, models):
    models["mine"]["failures"][0]["message"] = "\x1b[2J[/bold]"
    assert r"\x1b[2J[/bold]" in printed(result)


def test_a_terminal_without_unicode_still_gets_the_table(result):
    assert "wrong-direction*" in printed(result, encoding="ascii")


def test_each_rule_has_a_row_and_an_undefined_one_shows_its_error(result, models):
    result.summary["benchmarks"]["pointmass"]["tasks"] = {"catch": {}, "reappear": {}}
    oracle = models["oracle"]
    score = {**oracle["metrics"]["cda"], "mean": 0.75, "ci": [0.7, 0.8], "degenerate": False}
    undefined = {**score, "mean": None, "ci": [None, None], "n": 0}
    oracle["metrics"]["outcome_accuracy"] = score
    oracle["by_task"] = {
        "catch": {"outcome_accuracy": score},
        "reappear": {"outcome_accuracy": undefined, "ade": oracle["metrics"]["ade"]},
    }
    assert "catch 0.75 [0.70,0.80] reappear: ade (m) ↓ 0.000" in flowed(result)


def test_a_finding_needs_intervals_that_are_apart(result, models):
    def evidence():
        return " ".join(finding.text for finding in run_findings(result.summary["results"]))

    assert "better ade" not in evidence()
    low, high = models["wrong-direction"]["metrics"]["ade"]["ci"]
    models["oracle"]["metrics"]["ade"] |= {"mean": 9, "ci": [(low + high) / 2, 10]}
    assert "better ade" not in evidence()
    models["oracle"]["metrics"]["ade"]["ci"][0] = high + 0.01
    assert "wrong-direction has a better ade than oracle" in evidence()
    models["wrong-direction"]["metrics"]["ade"]["failed"] = 1
    assert "better ade" not in evidence()
    del models["wrong-direction"]
    assert evidence() == ""
