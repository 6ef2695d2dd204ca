"""The reports of `study`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from markupsafe import Markup

from wamprobe_jax.reporting import glossary
from wamprobe_jax.reporting.charts.plots import Series, chart
from wamprobe_jax.reporting.content import tables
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
    findings,
)
from wamprobe_jax.reporting.text import SKIPPED, Prose, interval, number

if TYPE_CHECKING:
    from wamprobe_jax.studies import base
    from wamprobe_jax.studies.run import StudyResult


def _cell(value: base.Cell) -> Cell:
    match value:
        case None:
            return SKIPPED
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return number(value)
        case dict():
            return Estimate(number(value["mean"]), interval({**value, "unit": "any"}))
    return str(value)


def _table(table: base.Table) -> Table:
    header = list(table.rows[0]) if table.rows else []
    words = [isinstance(table.rows[0][key], str | bool) for key in header]
    rows = [[_cell(row[key]) for key in header] for row in table.rows]
    return Table(table.title, header, rows, max(1, min(3, [*words, False].index(False))))


def _tables(result: StudyResult, *, headline: bool) -> list[Table]:
    return [_table(table) for table in result.outcome.tables if table.is_headline == headline]


def _numbers(estimate: base.Estimate | None) -> Sequence[float | None]:
    """The mean, and the ends of its interval."""
    return (estimate["mean"], *estimate["ci"]) if estimate else (None, None, None)


def picture(result: StudyResult, figure: base.Figure) -> Markup:
    """One of the study's figures. A name has the same look in all of them."""
    names = list(dict.fromkeys(c.name for other in result.outcome.figures for c in other.curves))
    series = []
    for curve in figure.curves:
        y, low, high = ([_numbers(value)[place] for value in curve.y] for place in range(3))
        style = names.index(curve.name)
        series.append(Series(curve.name, curve.x, y, low, high, curve.line, style))
    options: dict[str, Any] = {"x_title": figure.x_title, "y_title": figure.y_title}
    if figure.diagonal and (xs := [x for drawn in series for x in drawn.x if x is not None]):
        ends = (min(xs), max(xs))
        options["guide"] = Series("equal", ends, ends)
    return chart(series, log_x=figure.log_x, **options)


def _method(result: StudyResult) -> str:
    return f"Brackets are {glossary.level(result.settings)} intervals."


def _findings(result: StudyResult) -> list[Paragraph]:
    claims = ((Prose(claim), Prose(evidence)) for claim, evidence in result.outcome.findings)
    return [*findings(claims), *faint([_method(result)])]


def report(result: StudyResult) -> Document:
    """The full report of a study."""
    outcome, settings = result.outcome, dict(result.settings)
    hypothesis = " ".join(settings.pop("hypothesis").split())
    figures = [
        Figure(Prose(figure.caption), [picture(result, figure)]) for figure in outcome.figures
    ]
    facts = [tables.facts("Settings", settings), tables.facts("Software", result.metadata)]
    blocks: list[Block] = [
        Paragraph(f"The hypothesis, as stated before the run: {hypothesis}"),
        Section("Findings", _findings(result)),
        Section("Results", _tables(result, headline=True), list(map(Prose, outcome.notes))),
        Section("Figures", [Gallery(figures)], page_only=True),
        Section("Every number", _tables(result, headline=False)),
        Section("Provenance", facts),
    ]
    return Document(blocks, f"study {result.name}", result.question, _method(result))


def terminal_summary(result: StudyResult) -> Document:
    """The headline tables and the findings."""
    return Document([*_tables(result, headline=True), *_findings(result)])


def notebook_summary(result: StudyResult) -> Document:
    """The headline tables, or all of them where there is none, and the findings."""
    shown = _tables(result, headline=True) or _tables(result, headline=False)
    return Document([*shown, *_findings(result)])


def records(table: base.Table) -> Records:
    """A table's rows, with three columns for each estimate."""
    estimated = {key for row in table.rows for key, value in row.items() if isinstance(value, dict)}
    rows: list[dict[str, base.Cell]] = [{} for _ in table.rows]
    for cells, row in zip(rows, table.rows, strict=True):
        for key, value in row.items():
            if key in estimated:
                numbers = _numbers(value if isinstance(value, dict) else None)
                cells.update(zip((key, f"{key} low", f"{key} high"), numbers, strict=True))
            else:
                cells[key] = value
    return Records(list(rows[0]) if rows else [], rows)
