"""How results show themselves in a notebook: plain tables, which take the notebook's own style.

The results' classes lie in lower layers, and name these functions by their import paths.
"""

from collections.abc import Sequence

from wamprobe_jax.comparing.run_comparison import RunComparison
from wamprobe_jax.reporting.content import comparison_text, glossary, tables
from wamprobe_jax.reporting.content.closed_loop import closed_loop_sheet
from wamprobe_jax.reporting.content.study import study_sheet
from wamprobe_jax.reporting.content.tables import Table
from wamprobe_jax.reporting.document import Sheet
from wamprobe_jax.reporting.formats.html import templates
from wamprobe_jax.reporting.text import counted
from wamprobe_jax.runtime.result import Result
from wamprobe_jax.studies.run import StudyResult

MOST_ROWS, MOST_BLOCKS = 60, 20


def _html(found: Sequence[Table], notes: Sequence[str]) -> str:
    template = templates().get_template("notebook.html")
    shown = [table for table in found if table.rows]
    return template.render(found=shown, notes=notes, most_rows=MOST_ROWS, most=MOST_BLOCKS)


def _of_sheet(sheet: Sheet) -> str:
    headlines = [table for own in sheet.sections if own.is_headline for table in own.tables]
    # The last section is the provenance.
    others = [table for own in sheet.sections[:-1] for table in own.tables]
    findings = (f"{claim} {evidence}" for claim, evidence in sheet.findings)
    return _html(headlines or others, [sheet.method, *findings])


def result_html(result: Result) -> str:
    """Each model's verdict and headline metrics, on each benchmark."""
    summary = result.summary
    if summary.get("kind") == "mpc":
        return _of_sheet(closed_loop_sheet(result))
    found, notes = [], [glossary.PARTIAL] * summary["partial"]
    notes += [f"Means with {glossary.level(summary['settings'])} intervals."]
    notes += glossary.cautions(summary)
    for name, stored in summary["results"].items():
        models, size = glossary.own_first(stored), glossary.size(summary["benchmarks"][name])
        scores = tables.by_model("", models, glossary.headlines(glossary.metric_names(models)))
        rows = [
            [label, model["verdict"]["sentence"], *cells]
            for (label, *cells), model in zip(scores.rows, models.values(), strict=True)
        ]
        found.append(Table(f"{name}: {size}", ["model", "verdict", *scores.header[1:]], rows, 2))
        notes += (
            f"On {name}, {own} has failures in {counted(model['failure_count'], 'context')}."
            for own, model in models.items()
            if model["failure_count"]
        )
    return _html(found, notes)


def comparison_html(comparison: RunComparison) -> str:
    document = comparison.document
    found = [
        tables.comparisons(f"{comparison_text.pair_title(pair)}. {family}", rows, named=False)
        for pair in document["pairs"]
        for family, rows in comparison_text.families(pair).items()
    ]
    faults = (fault["message"] for fault in comparison.regressions if fault["kind"] != "worse")
    return _html(found, [comparison_text.method(document), *faults, *document["notes"]])


def study_html(result: StudyResult) -> str:
    return _of_sheet(study_sheet(result))
