"""What the research commands print: documents for people, and JSON for programs."""

from collections.abc import Iterator, Sequence
from typing import Any

from wamprobe_jax.core.hashing import plain
from wamprobe_jax.reporting.document import Block, Document, Paragraph, Row, Table, faint
from wamprobe_jax.reporting.text import counted, interval, number, probability
from wamprobe_jax.research.comparison import Comparison, Pair
from wamprobe_jax.research.records import (
    ARCADE_SCORE,
    BASELINE,
    FINAL,
    VERSION,
    Final,
    Measured,
    Record,
    Scores,
    summary_row,
    try_folder,
)

_COUNTERFACTUAL = ("cda", "cda_objects", "ads", "ade", "spearman")
# Not imported from the metric, since `research status` needs no JAX.
_HORIZONS = (1, 10, 20)
_DECIMALS = 4


def as_json(record: Record) -> dict[str, Any]:
    """Where a task stands. Every command on one task prints these same keys."""
    best, tries = record.best(), record.tries
    last = None
    if tries:
        last = {
            **summary_row(record, tries[-1]),
            "folder": try_folder(len(tries)).as_posix(),
            "validation": tries[-1].validation,
        }
    return plain(
        {
            "schema_version": VERSION,
            "settings": record.settings,
            "baseline": record.baseline.score,
            "seconds_left": record.seconds_left(),
            "best": best and {"try": best.number, "score": best.score},
            "last": last,
            "tries": [summary_row(record, attempt) for attempt in tries],
            "finished": record.is_finished,
            "final": record.final,
        }
    )


def _score(value: float | None) -> str:
    return number(value, _DECIMALS)


def _interval(ends: Sequence[float | None]) -> str:
    return interval({"ci": ends}, _DECIMALS)


def heading(record: Record) -> str:
    """The task, its metric and the score to beat."""
    settings = record.settings
    return (
        f"{settings.benchmark}, from the starter {settings.starter}. The score is "
        f"{settings.metric}, and {settings.better} is better. On the validation data "
        f"{BASELINE} has {_score(record.baseline.score)}."
    )


def standing(record: Record) -> str:
    """The best try and the budget."""
    best, budget = record.best(), record.settings.budget_seconds
    lead = f"The best is try {best.number}, with {_score(best.score)}." if best else ""
    return f"{lead or 'No try has a score.'} {record.seconds_left():g} s of {budget:g} s are left."


def last_try(record: Record) -> str:
    """How the latest try ended."""
    last, metric = record.tries[-1], record.settings.metric
    if last.validation is None:
        return f"Try {last.number} failed after {last.seconds:g} s ({last.status}). {last.message}"
    score = f"{_score(last.score)} {_interval(last.validation.metrics[metric].ci)}".strip()
    return f"Try {last.number} took {last.seconds:g} s, and has a validation {metric} of {score}."


def _row(part: str, name: str, measured: Measured) -> Row:
    return {
        "Data": part,
        "Metric": name,
        "Mean": _score(measured.mean),
        "95% interval": _interval(measured.ci),
        "Contexts": f"{measured.n:,}",
    }


def _horizons(scores: Scores) -> Table:
    """The position error and the two F1s at each horizon of `long_horizon_score`."""
    means = {name: measured.mean for name, measured in scores.metrics.items()}
    rows = [
        {
            "Step": str(step),
            "Position error": _score(means.get(f"long_horizon_position_h{step}")),
            "Alive F1": _score(means.get(f"long_horizon_alive_h{step}")),
            "Terminal F1": _score(means.get(f"long_horizon_terminal_h{step}")),
        }
        for step in _HORIZONS
    ]
    return Table.of("By horizon, on test", rows)


def final_blocks(record: Record, final: Final) -> Iterator[Block]:
    """The benchmark's score on each split, with the counterfactual metrics and the verdict."""
    if final.test is None:
        yield Paragraph(f"The final scoring of try {final.chosen} has not finished.", "warning")
        return
    metric, branched = record.settings.metric, final.counterfactual
    splits = {"val": record.tries[final.chosen - 1].validation}
    splits |= {"test": final.test, "scenario": final.scenario}
    rows = [
        _row(part, metric, scores.metrics[metric])
        for part, scores in splits.items()
        if scores and metric in scores.metrics
    ]
    if branched:
        shown = [name for name in _COUNTERFACTUAL if name != metric and name in branched.metrics]
        rows += [_row("branches", name, branched.metrics[name]) for name in shown]
    yield Table.of(f"Final scores of try {final.chosen}, of {len(record.tries)}", rows, labels=2)
    if metric == ARCADE_SCORE:
        yield _horizons(final.test)
    if branched:
        yield Paragraph(f"it {branched.verdict}.", lead="Verdict:")
    parts = splits | ({"branches": branched} if record.settings.is_arcade else {})
    for part, scores in parts.items():
        if scores and scores.failed:
            worst = f" With those at the worst, the score is {_score(scores.score)}."
            yield Paragraph(
                f"On {part}, the means leave out {counted(scores.failed, 'failed context')}."
                f"{worst if scores.score is not None else ''} The first: {scores.first_failure}",
                "warning",
            )
    yield from faint([*final.notes, f"Each folder in {FINAL}/ has all metrics, and a report."])


def status(record: Record) -> Document:
    """The task, all its tries, and any final scores."""
    rows = [
        {
            "Try": str(attempt.number),
            "Status": attempt.status,
            "Note": attempt.note,
            "Score": _score(attempt.score),
            "Seconds": f"{attempt.seconds:g}",
        }
        for attempt in record.tries
    ]
    blocks: list[Block] = [Paragraph(heading(record)), Table.of("Tries", rows, labels=3)]
    blocks.append(Paragraph(standing(record)))
    if record.final:
        blocks += final_blocks(record, record.final)
    return Document(blocks)


def _pair_row(pair: Pair) -> Row:
    a, b = pair["a"], pair["b"]
    return {
        "Benchmark": pair["benchmark"],
        "Starter": ", ".join(dict.fromkeys([a["starter"], b["starter"]])),
        "Seed": str(pair["seed"]),
        "a": _score(a["score"]),
        "b": _score(b["score"]),
        "b - a": _score(b["score"] - a["score"]),
        "Tries of a": str(a["tries"]),
        "Tries of b": str(b["tries"]),
    }


def comparison(result: Comparison) -> Document:
    """Each pair's scores and tries, each set's totals, and the paired test."""
    rows = [_pair_row(pair) for pair in result["pairs"]]
    title = f"Test {result['metric']} ({result['better']} is better)"
    blocks: list[Block] = [Table.of(title, rows, labels=2)]
    for side, totals in (("a", result["a"]), ("b", result["b"])):
        text = (
            f"a mean of {_score(totals['mean'])}, better in {counted(totals['wins'], 'pair')}. "
            f"Tries: {totals['tries']:,}, of which {totals['failed_tries']:,} failed."
        )
        blocks.append(Paragraph(text, lead=f"{side}:"))
    difference = f"{_score(result['difference'])} {_interval(result['ci'])}".strip()
    summary = (
        f"{difference} over {counted(len(rows), 'pair')}, with p = "
        f"{probability(result['p_value'])} by a two-sided sign-flip test."
    )
    blocks.append(Paragraph(summary, lead="b - a:"))
    blocks += faint(result["notes"])
    return Document(blocks)
