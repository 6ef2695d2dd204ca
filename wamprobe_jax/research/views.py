"""What the research commands print: documents for people, and JSON for programs."""

from collections.abc import Iterator, Mapping
from typing import Any

from wamprobe_jax.core.hashing import plain
from wamprobe_jax.reporting.document import Block, Document, Paragraph, Table, faint
from wamprobe_jax.reporting.text import counted, interval, number, probability
from wamprobe_jax.research.records import (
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
_DECIMALS = 4


def as_json(record: Record) -> dict[str, Any]:
    """Where a task stands. Every command on one task prints these same keys."""
    best, tries = record.best(), record.tries
    last = tries and {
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
            "last": last or None,
            "tries": [summary_row(record, own) for own in tries],
            "finished": record.is_finished,
            "final": record.final,
        }
    )


def _score(value: float | None) -> str:
    return number(value, _DECIMALS)


def _interval(ends: Any) -> str:
    return interval({"ci": ends}, _DECIMALS)


def heading(record: Record) -> str:
    own = record.settings
    return (
        f"{own.benchmark}, from the starter {own.starter}. The score is {own.metric}, and "
        f"{own.better} is better. On the validation data {BASELINE} has "
        f"{_score(record.baseline.score)}."
    )


def standing(record: Record) -> str:
    """The best try and the budget."""
    best, budget = record.best(), record.settings.budget_seconds
    lead = f"The best is try {best.number}, with {_score(best.score)}." if best else ""
    return f"{lead or 'No try has a score.'} {record.seconds_left():g} s of {budget:g} s are left."


def last_try(record: Record) -> str:
    own, metric = record.tries[-1], record.settings.metric
    if own.validation is None:
        return f"Try {own.number} failed after {own.seconds:g} s ({own.status}). {own.message}"
    found = f"{_score(own.score)} {_interval(own.validation.metrics[metric].ci)}".strip()
    return f"Try {own.number} took {own.seconds:g} s, and has a validation {metric} of {found}."


def _row(part: str, scores: Scores, name: str, measured: Measured) -> dict[str, str]:
    return {
        "Data": part,
        "Metric": name,
        "Mean": _score(measured.mean),
        "95% interval": _interval(measured.ci),
        "Contexts": f"{scores.contexts:,}",
    }


def final_blocks(record: Record, final: Final) -> Iterator[Block]:
    """The benchmark's score on each split, with the counterfactual metrics and the verdict."""
    if final.test is None:
        yield Paragraph(f"The final scoring of try {final.chosen} has not finished.", "warning")
        return
    metric, branched = record.settings.metric, final.counterfactual
    splits = {"val": record.tries[final.chosen - 1].validation}
    splits |= {"test": final.test, "scenario": final.scenario}
    rows = [
        _row(part, own, metric, own.metrics[metric])
        for part, own in splits.items()
        if own and metric in own.metrics
    ]
    if branched:
        shown = [own for own in _COUNTERFACTUAL if own != metric and own in branched.metrics]
        rows += [_row("branches", branched, name, branched.metrics[name]) for name in shown]
    yield Table.of(f"Final scores of try {final.chosen}, of {len(record.tries)}", rows, labels=2)
    if branched:
        yield Paragraph(f"it {branched.verdict}.", lead="Verdict:")
    parts = splits | ({"branches": branched} if record.settings.is_arcade else {})
    for part, own in parts.items():
        if own and own.failed:
            worst = f" With those at the worst, the score is {_score(own.score)}."
            yield Paragraph(
                f"On {part}, the means leave out {counted(own.failed, 'failed context')}."
                f"{worst if own.score is not None else ''} The first: {own.first_failure}",
                "warning",
            )
    yield from faint([*final.notes, f"Each folder in {FINAL}/ has all metrics, and a report."])


def status(record: Record) -> Document:
    rows = [
        {
            "Try": str(own.number),
            "Status": own.status,
            "Note": own.note,
            "Score": _score(own.score),
            "Seconds": f"{own.seconds:g}",
        }
        for own in record.tries
    ]
    blocks: list[Block] = [Paragraph(heading(record)), Table.of("Tries", rows, labels=3)]
    blocks.append(Paragraph(standing(record)))
    return Document([*blocks, *(final_blocks(record, record.final) if record.final else ())])


def comparison(found: Mapping[str, Any]) -> Document:
    rows = [
        {
            "Benchmark": pair["benchmark"],
            "Starter": ", ".join(dict.fromkeys(pair[side]["starter"] for side in "ab")),
            "Seed": str(pair["seed"]),
            **{side: _score(pair[side]["score"]) for side in "ab"},
            "b - a": _score(pair["b"]["score"] - pair["a"]["score"]),
            **{f"Tries of {side}": str(pair[side]["tries"]) for side in "ab"},
        }
        for pair in found["pairs"]
    ]
    difference = f"{_score(found['difference'])} {_interval(found['ci'])}".strip()
    sides = [
        Paragraph(
            f"a mean of {_score(own['mean'])}, better in {counted(own['wins'], 'pair')}. "
            f"Tries: {own['tries']:,}, of which {own['failed_tries']:,} failed.",
            lead=f"{side}:",
        )
        for side, own in (("a", found["a"]), ("b", found["b"]))
    ]
    test = (
        f"{difference} over {counted(len(rows), 'pair')}, with p = "
        f"{probability(found['p_value'])} by a two-sided sign-flip test."
    )
    title = f"Test {found['metric']} ({found['better']} is better)"
    blocks = [Table.of(title, rows, labels=2), *sides, Paragraph(test, lead="b - a:")]
    return Document([*blocks, *faint(found["notes"])])  # type: ignore[list-item]
