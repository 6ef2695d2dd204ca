"""A study's report, and its tables and figures as files."""

from collections.abc import Mapping, Sequence
from typing import Any

from markupsafe import Markup

from wamprobe_jax.reporting import exports
from wamprobe_jax.reporting.charts.plots import Series, chart
from wamprobe_jax.reporting.content import glossary, tables
from wamprobe_jax.reporting.document import Section, Sheet
from wamprobe_jax.reporting.files import FORMATS, SHEET_WRITERS
from wamprobe_jax.reporting.text import interval, number
from wamprobe_jax.storage.atomic import safe_name, write_text
from wamprobe_jax.studies.base import Figure, Table
from wamprobe_jax.studies.run import StudyResult


def _cell(value: Any) -> str:
    match value:
        case None:
            return tables.SKIPPED
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case float():
            return number(value)
        case {"mean": mean}:
            return f"{number(mean)} {interval({**value, 'unit': 'any'})}".strip()
    return str(value)


def _shown(table: Table) -> tables.Table:
    header = list(table.rows[0]) if table.rows else []
    words = [isinstance(table.rows[0][key], str | bool) for key in header]
    rows = [[_cell(row[key]) for key in header] for row in table.rows]
    return tables.Table(table.title, header, rows, max(1, min(3, [*words, False].index(False))))


def _picture(figure: Figure, figures: Sequence[Figure]) -> Markup:
    """A name has the same look in all of `figures`."""
    names, series = list(dict.fromkeys(c.name for own in figures for c in own.curves)), []
    for curve in figure.curves:
        values = [(y["mean"], *y["ci"]) if y else (None,) * 3 for y in curve.y]
        y, low, high = ([own[place] for own in values] for place in range(3))
        series.append(
            Series(curve.name, curve.x, y, low, high, curve.line, names.index(curve.name))
        )
    return chart(series, x_title=figure.x_title, y_title=figure.y_title, log_x=figure.log_x)


def study_sheet(result: StudyResult) -> Sheet:
    outcome, settings = result.outcome, dict(result.settings)
    hypothesis = " ".join(settings.pop("hypothesis").split())
    first, others = (
        [_shown(table) for table in outcome.tables if table.is_headline == is_headline]
        for is_headline in (True, False)
    )
    figures = [(figure.caption, _picture(figure, outcome.figures)) for figure in outcome.figures]
    facts = [tables.facts("Settings", settings), tables.facts("Software", result.metadata)]
    sections = [
        Section("Results", outcome.notes, first, is_headline=True),
        Section("Figures", figures=figures),
        *([Section("Every number", tables=others)] if others else []),
        Section("Provenance", tables=facts),
    ]
    lead = [f"The hypothesis, as stated before the run: {hypothesis}"]
    method = f"Brackets are {glossary.level(settings)} intervals."
    return Sheet(f"study {result.name}", result.question, lead, outcome.findings, sections, method)


def _flat(row: Mapping[str, Any], estimated: set[str]) -> dict[str, Any]:
    cells: dict[str, Any] = {}
    for key, value in row.items():
        if key in estimated:
            numbers = (value["mean"], *value["ci"]) if value else (None,) * 3
            cells |= dict(zip((key, f"{key} low", f"{key} high"), numbers, strict=True))
        else:
            cells[key] = value
    return cells


def _csv(table: Table) -> str:
    estimated = {key for row in table.rows for key, value in row.items() if isinstance(value, dict)}
    rows = [_flat(row, estimated) for row in table.rows]
    return exports.csv_text(list(rows[0]) if rows else [], rows)


def write_study(result: StudyResult) -> None:
    """Write the reports, `tables/*.csv` and `figures/*.svg`."""
    folder, sheet = result.folder, study_sheet(result)
    assert folder is not None
    for name, write in SHEET_WRITERS.items():
        write_text(folder / FORMATS[name][0], write(sheet))
    texts = {("tables", table.name, "csv"): _csv(table) for table in result.outcome.tables}
    figures = result.outcome.figures
    texts |= {("figures", own.name, "svg"): str(_picture(own, figures)) for own in figures}
    for (kind, name, suffix), text in texts.items():
        write_text(folder / kind / f"{safe_name(name)}.{suffix}", text)
