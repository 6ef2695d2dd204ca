"""What `stats --task` prints and writes."""

import math
from collections.abc import Iterable, Iterator
from typing import Final

from markupsafe import Markup

from wamprobe_jax.reporting.charts.intervals import Row, interval_chart
from wamprobe_jax.reporting.charts.plots import Series, chart
from wamprobe_jax.reporting.document import (
    Block,
    Cell,
    Document,
    Estimate,
    Figure,
    Gallery,
    Paragraph,
    Records,
    Section,
    Table,
    faint,
)
from wamprobe_jax.reporting.text import MISSING, counted
from wamprobe_jax.storage.stats_types import Aggregate, TaskEstimate, TasksDocument

_IMPROVEMENT: Final = "probability_of_improvement"
_AGGREGATES: dict[Aggregate, tuple[str, str]] = {
    "iqm": ("IQM", "The mean of the middle half of all runs."),
    "median": ("median", "The median of the tasks' means."),
    "mean": ("mean", "The mean of the tasks' means."),
    "optimality_gap": ("optimality gap", "The mean shortfall. Lower is better."),
}
_MOST_DRAWN_PAIRS = 45


def _decimals(entries: Iterable[TaskEstimate]) -> int:
    """Enough decimals to show two digits of the narrowest interval's width."""
    ends = (entry["ci"] for entry in entries)
    widths = [high - low for low, high in ends if low is not None and high is not None]
    narrowest = min(filter(None, widths), default=0.01)
    return min(max(1 - math.floor(math.log10(narrowest)), 0), 12)


def _cell(entry: TaskEstimate, decimals: int) -> Cell:
    if entry["estimate"] is None:
        return MISSING
    value, low, high = (f"{x or 0:z.{decimals}f}" for x in (entry["estimate"], *entry["ci"]))
    return Estimate(value, "" if None in entry["ci"] else f"[{low}, {high}]")


def _runs(counts: list[int]) -> str:
    return str(counts[0]) if len(set(counts)) == 1 else f"{min(counts)} to {max(counts)}"


def _method(stored: TasksDocument) -> str:
    scale = {None: "as given", "range": "normalised to each task's range"}.get(
        stored["normalise"], "normalised by reference scores"
    )
    return (
        f"Scores of {counted(len(stored['tasks']), 'task')}, {scale}, with a target of "
        f"{stored['target']:g}. Brackets are {100 * stored['confidence']:g}% {stored['interval']} "
        f"intervals from {stored['resamples']:,} resamples of each task's runs."
    )


def _aggregates(stored: TasksDocument) -> Table:
    decimals = _decimals(
        scores[key] for scores in stored["algorithms"].values() for key in _AGGREGATES
    )
    rows: list[list[Cell]] = [
        [name, _runs(scores["runs"]), *(_cell(scores[key], decimals) for key in _AGGREGATES)]
        for name, scores in stored["algorithms"].items()
    ]
    return Table(
        "", ["algorithm", "runs", *(title for title, _ in _AGGREGATES.values())], rows, stacked=True
    )


def _improvements(stored: TasksDocument) -> Table:
    rows: list[list[Cell]] = [
        [row["a"], row["b"], _cell(row[_IMPROVEMENT], 3)] for row in stored["comparisons"]
    ]
    return Table("", ["a", "b", "P(b > a)"], rows, 2)


def summary(stored: TasksDocument) -> Document:
    """The two tables, for a terminal."""
    return Document([_aggregates(stored), _improvements(stored), *faint([_method(stored)])])


def pictures(stored: TasksDocument) -> dict[str, Markup]:
    """A picture of each aggregate, of the profiles, and of the comparisons unless they are many."""
    drawn: dict[str, Markup] = {}
    algorithms = stored["algorithms"]
    score = "score" if stored["normalise"] is None else "normalised score"
    for key, (title, _) in _AGGREGATES.items():
        rows = [
            Row(name, scores[key]["estimate"], scores[key]["ci"], style)
            for style, (name, scores) in enumerate(algorithms.items())
        ]
        drawn[key] = interval_chart(rows, f"{title} ({score})")
    profiles = []
    for name, scores in algorithms.items():
        low, high = scores["profile"]["ci"]
        profiles.append(
            Series(name, stored["thresholds"], scores["profile"]["estimate"], low, high)
        )
    drawn["profile"] = chart(profiles, x_title=score, y_title="share of runs above", y_range=(0, 1))
    if 0 < len(stored["comparisons"]) <= _MOST_DRAWN_PAIRS:
        styles = list(algorithms)
        rows = [
            Row(
                f"{row['b']} > {row['a']}",
                row[_IMPROVEMENT]["estimate"],
                row[_IMPROVEMENT]["ci"],
                styles.index(row["b"]),
            )
            for row in stored["comparisons"]
        ]
        drawn[_IMPROVEMENT] = interval_chart(rows, "probability of improvement", rule=0.5)
    return drawn


def report(stored: TasksDocument) -> Document:
    """The tables with their pictures."""
    drawn = pictures(stored)
    figures = [
        Figure(meaning, [drawn[key]], title) for key, (title, meaning) in _AGGREGATES.items()
    ]
    profile = "The share of runs that score above each value. A band holds for one value at a time."
    chance = (
        "The chance that a run of b beats a run of a on a random task, with a tie as half. It says "
        "how often, and not by how much. The intervals are not corrected for the number of pairs."
    )
    pairs = [Figure("", [drawn[_IMPROVEMENT]])] if _IMPROVEMENT in drawn else []
    blocks: list[Block] = [
        *faint([_method(stored)]),
        *(Paragraph(note, "warning") for note in stored["notes"]),
        Section("Aggregates", [_aggregates(stored), Gallery(figures)]),
        Section(
            "Performance profiles", [Gallery([Figure(profile, [drawn["profile"]])])], page_only=True
        ),
        Section(
            "Probability of improvement",
            [_improvements(stored), Gallery(pairs)],
            [chance] if stored["comparisons"] else [],
        ),
    ]
    return Document(blocks, "stats", "Scores over runs and tasks", _method(stored))


def records(stored: TasksDocument) -> Records:
    """One row for each number, with its interval."""

    def rows() -> Iterator[dict[str, object]]:
        for name, scores in stored["algorithms"].items():
            yield from ({"algorithm": name, "statistic": key, **scores[key]} for key in _AGGREGATES)
            curves = stored["thresholds"], scores["profile"]["estimate"], *scores["profile"]["ci"]
            for threshold, share, *ends in zip(*curves, strict=True):
                point = {"threshold": threshold, "estimate": share, "ci": ends}
                yield {"algorithm": name, "statistic": "profile", **point}
        for row in stored["comparisons"]:
            names = {"algorithm": row["b"], "statistic": _IMPROVEMENT, "against": row["a"]}
            yield {**names, **row[_IMPROVEMENT]}

    header = ["algorithm", "statistic", "against", "threshold", "estimate", "ci_low", "ci_high"]
    return Records(header, rows())
