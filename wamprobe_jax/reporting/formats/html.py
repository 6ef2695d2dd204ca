"""The HTML pages. Each is one file with no script, which needs no other file and no network."""

import functools
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
from markupsafe import Markup, escape

from wamprobe_jax.comparing.run_comparison import RunComparison
from wamprobe_jax.comparing.run_pairing import is_baseline
from wamprobe_jax.reporting import text
from wamprobe_jax.reporting.abridging import Abridger, fitted
from wamprobe_jax.reporting.charts import drawing
from wamprobe_jax.reporting.charts.branches import branch_picture
from wamprobe_jax.reporting.charts.drawing import Axis
from wamprobe_jax.reporting.charts.plots import Series, chart
from wamprobe_jax.reporting.content import comparison_text, glossary, tables
from wamprobe_jax.reporting.content.findings import findings
from wamprobe_jax.reporting.content.glossary import Models
from wamprobe_jax.reporting.document import Sheet
from wamprobe_jax.runtime.result import Result
from wamprobe_jax.storage.atomic import write_text

_LONGEST_TEXT = 4000


class Panel(NamedTuple):
    """One metric's estimates in one unit, on one axis."""

    title: str
    meaning: str
    direction: str
    unit: str
    axis: Axis
    entries: Mapping[str, Mapping[str, Any]]


def _axis(term: glossary.Term, entries: Sequence[Mapping[str, Any]]) -> Axis:
    """A bounded share or correlation is drawn on its whole range."""
    values = [0, *(term.range if None not in term.range and not entries[0]["unit"] else ())]
    for entry in entries:
        quartiles = (entry.get("quantiles", {}).get(level) for level in ("25", "75"))
        values += [entry["mean"], entry.get("worst_case_mean"), *entry["ci"], *quartiles]
    return Axis.around(values)


def _panels(metric: str, found: Mapping[str, Mapping[str, Any]], title: str = "") -> list[Panel]:
    """Values in different units, such as two models' latents, never share an axis."""
    term, panels = glossary.term(metric), []
    for unit in dict.fromkeys(entry["unit"] for entry in found.values()):
        own = {name: entry for name, entry in found.items() if entry["unit"] == unit}
        entries = list(own.values())
        direction = glossary.DIRECTIONS[glossary.direction(metric, entries[0])]
        meaning = "" if title else term.meaning
        panels.append(Panel(title or metric, meaning, direction, unit, _axis(term, entries), own))
    return panels


def _metric_panels(models: Models, metrics: Sequence[str]) -> list[Panel]:
    return [panel for name in metrics for panel in _panels(name, glossary.entries(models, name))]


def _task_panels(benchmark: Mapping[str, Any], models: Models, metric: str) -> Iterator[Panel]:
    for task, (shown, own) in glossary.task_scores(benchmark, models).items():
        title = task if shown == metric else f"{task}: {shown}"
        yield from _panels(shown, glossary.entries(own, shown), title)


def _remarks(entry: Mapping[str, Any]) -> str:
    """What the mean leaves out."""
    said = [f"{entry[key]:,} {key}" for key in ("failed", "undefined") if entry.get(key)]
    if "worst_case_mean" in entry:
        said.insert(1, f"worst {text.measure(entry['worst_case_mean'], entry['unit'])}")
    return ", ".join(said)


def _spread(entry: Mapping[str, Any]) -> str:
    said = {"median": entry.get("median"), "SD": entry.get("sd")}
    said |= {f"{level}%": value for level, value in entry.get("quantiles", {}).items()}
    known = (f"{key} {text.number(value)}" for key, value in said.items() if value is not None)
    return ", ".join([f"n {entry['n']:,}", *known])


def _charts(models: Models) -> Iterator[tuple[str, Markup]]:
    """One chart for each kind of curve and unit. A model has the same look in all of them."""
    groups: dict[tuple[str, str, str], list[Series]] = {}
    for style, (name, model) in enumerate(models.items()):
        label = glossary.marked(name, model)
        if curve := model["curves"].get("error"):
            key = "Error over the horizon", "step", text.axis_title(curve["metric"], curve["unit"])
            series = Series(label, curve["steps"], curve["mean"], style=style)
            groups.setdefault(key, []).append(series)
        if curve := model["curves"].get("risk_coverage"):
            kept = "contexts kept, least spread first (share)"
            key = "Risk and coverage", kept, text.axis_title("error", curve["unit"])
            series = Series(label, curve["coverage"], curve["risk"], style=style)
            groups.setdefault(key, []).append(series)
    for (title, x_title, y_title), lines in sorted(groups.items()):
        yield title, chart(lines, x_title=x_title, y_title=y_title, y_range=(0, 0))


def _pictured(models: Models, examples: Mapping[str, Any]) -> list[str]:
    """The models whose pictures start open: the user's, or else the most telling baseline."""
    names = [name for name in models if examples.get(name)]
    own = [name for name in names if not is_baseline(name, models[name])]
    order = {"wrong_way": 0, "follows": 2}
    return own or sorted(names, key=lambda name: order.get(models[name]["verdict"]["code"], 1))[:1]


def _by_pair(rows: Sequence[Mapping[str, Any]]) -> dict[tuple[str, str], list[Mapping[str, Any]]]:
    pairs: dict[tuple[str, str], list[Mapping[str, Any]]] = {}
    for row in rows:
        pairs.setdefault((row["a"], row["b"]), []).append(row)
    return pairs


def _with_code(sentence: str) -> Markup:
    """The registry marks names with backticks."""
    return Markup(re.sub("`([^`]*)`", r"<code>\1</code>", str(escape(_shown(sentence)))))


def _stacked(cell: str) -> Markup:
    """An estimate, with its interval under it."""
    mean, bracket, rest = _shown(cell).partition(" [")
    return Markup("{} <small>[{}</small>").format(mean, rest) if bracket else escape(mean)


def _shown(value: Any) -> Any:
    if type(value) is not str:
        return value
    return text.printable(value[:_LONGEST_TEXT]) + "…" * (len(value) > _LONGEST_TEXT)


@functools.cache
def templates() -> jinja2.Environment:
    found = jinja2.Environment(
        loader=jinja2.PackageLoader("wamprobe_jax.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_shown,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    found.filters |= {"code": _with_code, "remarks": _remarks, "spread": _spread}
    found.filters |= {"stacked": _stacked, "difference_mark": drawing.difference_mark}
    found.globals |= {"drawing": drawing, "glossary": glossary, "tables": tables, "text": text}
    return found


def _rendered(name: str, abridger: Abridger, **values: Any) -> Iterator[str]:
    template = templates().get_template(name)
    return template.generate(left_out=abridger.said(), most_rows=abridger.room.rows, **values)


def _report(whole: Result, abridger: Abridger) -> Iterator[str]:
    result = abridger.result(whole)
    results, stored = result.summary["results"], whole.summary["results"]
    metrics = glossary.in_order(m for own in results.values() for m in glossary.metric_names(own))
    return _rendered(
        "report.html",
        abridger,
        result=result,
        summary=result.summary,
        results=results,
        stored=stored,
        model_count=len({name for models in stored.values() for name in models}),
        everyone={name: model for models in results.values() for name, model in models.items()},
        findings=findings(stored),
        cards=dict.fromkeys(filter(None, (glossary.term(name).card for name in metrics))),
        is_baseline=is_baseline,
        metric_panels=_metric_panels,
        task_panels=_task_panels,
        charts=_charts,
        pictured=_pictured,
        branch_picture=branch_picture,
        by_pair=_by_pair,
    )


def report_page(result: Result) -> str:
    return fitted(functools.partial(_report, result))


def comparison_page(comparison: RunComparison) -> str:
    def render(abridger: Abridger) -> Iterator[str]:
        document = abridger.comparison(comparison.document)
        return _rendered("comparison.html", abridger, document=document, said=comparison_text)

    return fitted(render)


def sheet_page(sheet: Sheet) -> str:
    return fitted(lambda abridger: _rendered("sheet.html", abridger, sheet=abridger.sheet(sheet)))


def write_report(result: Result, path: Path) -> None:
    write_text(path, report_page(result))
