"""The sentences that every output of a comparison between runs shares."""

from collections.abc import Mapping
from typing import Any

from wamprobe_jax.reporting.content import glossary
from wamprobe_jax.reporting.text import counted

_OUTCOMES = {
    "better": "better",
    "worse": "worse",
    "same": "within the margin",
    "unclear": "not clearly different",
}


def side_names(document: Mapping[str, Any], side: str) -> str:
    runs = [run["run"] for run in document[side]]
    return ", ".join(runs) + (f" ({len(runs)} training seeds)" if len(runs) > 1 else "")


def pair_title(pair: Mapping[str, Any]) -> str:
    return f"{pair['benchmark']}: {pair['b']} (b) against {pair['a']} (a)"


def paper_names(document: Mapping[str, Any], pair: Mapping[str, Any]) -> tuple[str, str]:
    """What a table that stands alone calls a and b: the models, or the runs if those are alike."""
    if pair["a"] != pair["b"]:
        return pair["a"], pair["b"]
    return side_names(document, "a"), side_names(document, "b")


def failed_counts(document: Mapping[str, Any], pair: Mapping[str, Any]) -> str:
    a, b = (", ".join(map(str, pair["failed"][side])) for side in "ab")
    row, lost = ("episode", "Unstable") if document["kind"] == "mpc" else ("context", "Failed")
    return (
        f"{counted(pair['contexts'], row)}, weighted equally whatever their task, and "
        f"resampled by {pair['resampled_by']}. "
        + (f"Success: {names}. " if (names := glossary.criteria(pair["tasks"])) else "")
        + f"{lost}: {a} in a, and {b} in b."
    )


def families(pair: Mapping[str, Any]) -> dict[str, list[Mapping[str, Any]]]:
    """The primary comparisons, apart from the exploratory ones."""
    found = {
        title: [row for row in pair["comparisons"] if row["exploratory"] == exploratory]
        for title, exploratory in (("Primary", False), ("Exploratory", True))
    }
    return {title: rows for title, rows in found.items() if rows}


def margins(document: Mapping[str, Any]) -> str:
    given = {"*": 0, **document["settings"]["margins"]}
    usual = f"{given.pop('*'):g}"
    named = [f"{value:g} for {name}" for name, value in given.items()]
    return ", ".join([*named, f"and otherwise {usual}"]) if named else usual


def outcomes(pair: Mapping[str, Any]) -> dict[str, list[str]]:
    """The ranked metrics, under what their intervals say of b."""
    found = {
        said: [row["metric"] for row in pair["comparisons"] if row["outcome"] == outcome]
        for outcome, said in _OUTCOMES.items()
    }
    return {said: names for said, names in found.items() if names}


def method(document: Mapping[str, Any]) -> str:
    settings = document["settings"]
    test = "a sign-flip test"
    if document["test"] != "sign-flip":
        test = "resampling training seeds along with contexts"
    elif document["kind"] == "mpc":
        test += " (for success, McNemar's exact test, with Bonett and Price's interval)"
    said = (
        f"Differences are b minus a, with {glossary.level(settings)} intervals from "
        f"{settings['bootstrap']:,} resamples. The effect size is Cohen's d_z. q is the "
        f"Benjamini-Hochberg adjustment of p from {test}. Better and worse mean that the "
        "whole interval (not adjusted) lies beyond the margin, which is "
        f"{margins(document)}."
    )
    if any(any(counts) for pair in document["pairs"] for counts in pair["failed"].values()):
        said += (
            " A failed context counts at the metric's worst value, or is left out if it has none."
        )
    return said
