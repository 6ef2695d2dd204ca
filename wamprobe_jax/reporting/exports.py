"""Markdown, LaTeX and CSV. Each escapes every cell, so that users' text stays text."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from wamprobe_jax.comparing.run_comparison import RunComparison
from wamprobe_jax.comparing.run_pairing import is_baseline
from wamprobe_jax.reporting.content import comparison_text, glossary, tables
from wamprobe_jax.reporting.content.findings import findings
from wamprobe_jax.reporting.content.tables import Table
from wamprobe_jax.reporting.document import Sheet
from wamprobe_jax.reporting.text import counted, printable
from wamprobe_jax.runtime.result import Result

CSV_VERSION = 1
_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
# Brackets, colons, dots and underscores are escaped only where they would mean something.
_MARKDOWN = re.compile(
    r"[&<>\\`*|~$#@{]|(?<![^\W_])_|_(?![^\W_])|\](?=[(:])|\[(?=\^)|:(?=//)|(?<=www)\."
)
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # After `\\`, a bracket or a star would be read as its option.
    **{character: f"{{{character}}}" for character in "[]*`"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
}


def markdown_text(text: object) -> str:
    r"""
    >>> print(markdown_text("a|b <i> [x](y) cda_objects [0.1, 0.2]"))
    a\|b &lt;i&gt; [x\](y) cda_objects [0.1, 0.2]
    """
    return _MARKDOWN.sub(lambda found: _ENTITIES.get(found[0], f"\\{found[0]}"), printable(text))


def latex_text(text: object) -> str:
    r"""
    >>> print(latex_text("50%_\\x -0.5"))
    50\%\_\textbackslash{}x $-$0.5
    """
    escaped = printable(text).translate(str.maketrans(_LATEX))
    return re.sub(r"-(?=-)", "-{}", re.sub(r"(?<![\w-])-(?=\d+\.\d)", "$-$", escaped))


def _latex_numbers(cell: object) -> str:
    r"""
    >>> print(_latex_numbers("-4.0e-5 [0.1, 3.0e9]"))
    $-$4.0${}\times10^{-5}$ {[}0.1, 3.0${}\times10^{9}${]}
    """
    return re.sub(r"(?<=\d)e\+?(-?)0*(\d+)\b", r"${}\\times10^{\1\2}$", latex_text(cell))


def spreadsheet_cell(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe.

    >>> spreadsheet_cell("=1+1"), spreadsheet_cell(-1.5)
    ("'=1+1", -1.5)
    """
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def _heading(level: int, text: str) -> str:
    return f"{'#' * level} {markdown_text(text)}"


def _markdown(blocks: Iterable[str | Table]) -> str:
    """Strings are already Markdown. Tables with no rows are left out."""

    def written(table: Table) -> str:
        rule = ["---" if place < table.labels else "---:" for place in range(len(table.header))]
        header, *rows = (map(markdown_text, row) for row in (table.header, *table.rows))
        lines = (f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))
        return "\n".join([_heading(3, table.title), "", *lines])

    kept = (block for block in blocks if isinstance(block, str) or block.rows)
    return "\n\n".join(b if isinstance(b, str) else written(b) for b in kept) + "\n"


def _latex(found: Iterable[Table], note: str) -> str:
    blocks = [r"% Written by wamprobe-jax. It needs \usepackage{booktabs,graphicx}."]
    for table in (table for table in found if table.rows):
        typeset = [latex_text] * table.labels + [_latex_numbers] * (
            len(table.header) - table.labels
        )
        cells = (
            [write(cell) for write, cell in zip(typeset, row, strict=True)] for row in table.rows
        )
        header, *rows = (
            " & ".join(own) + r" \\" for own in (map(latex_text, table.header), *cells)
        )
        columns = "l" * table.labels + "r" * (len(table.header) - table.labels)
        title = table.title if table.title.endswith((".", "?")) else f"{table.title}."
        lines = [
            r"\begin{table}[htbp]",
            r"\centering\small",
            rf"\caption{{{latex_text(f'{title} {note}')}}}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{columns}}}",
            *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}}",
            r"\end{table}",
        ]
        blocks.append("\n".join(lines))
    text = "\n\n".join(blocks) + "\n"
    return text.replace(r"Cohen's d\_z", "Cohen's $d_z$").replace("& b - a &", "& b $-$ a &")


def csv_text(header: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> str:
    stream = io.StringIO()
    writer = csv.writer(stream, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow([*map(spreadsheet_cell, header), "schema_version"])
    for row in rows:
        low, high = row.get("ci", (None, None))
        cells = {**row, "ci_low": low, "ci_high": high}
        writer.writerow([*(spreadsheet_cell(cells.get(key)) for key in header), CSV_VERSION])
    return stream.getvalue()


def _how_to_read(summary: Mapping[str, Any]) -> list[str]:
    said = f"Means with {glossary.level(summary['settings'])} intervals."
    return [*[glossary.PARTIAL] * summary["partial"], said, *glossary.cautions(summary)]


def _primary(result: Result, benchmark: str) -> Table:
    rows = [row for row in tables.own_comparisons(result, benchmark) if not row["exploratory"]]
    return tables.comparisons("Primary comparisons", rows)


def _groups(benchmark: Mapping[str, Any], models: glossary.Models) -> Iterator[Table]:
    for kind in ("task", "split", "phase"):
        yield from tables.breakdowns(benchmark, models, kind)


def run_markdown(result: Result) -> str:
    summary = result.summary
    blocks: list[str | Table] = ["# wamprobe-jax report"]
    blocks += [f"**{claim}** {markdown_text(said)}" for claim, said in findings(summary["results"])]
    blocks += map(markdown_text, _how_to_read(summary))
    blocks += (markdown_text(f"Note: {note}") for note in summary["notes"])
    for name, models in summary["results"].items():
        benchmark = summary["benchmarks"][name]
        size = markdown_text(f"{glossary.size(benchmark)}. {glossary.basis(benchmark)}".strip())
        blocks += [_heading(2, name), size, tables.verdicts(models)]
        blocks += (
            tables.by_metric(key, models, own) for key, own in tables.sections(models).items()
        )
        blocks += [*_groups(benchmark, models), _primary(result, name)]
        costs = tables.efficiency, tables.latency_by_steps
        for table in (tables.action_null, *costs, tables.failures, tables.skips):
            blocks.append(table(models))
        blocks += [tables.tasks(benchmark), tables.suite_facts(benchmark)]
    return _markdown([*blocks, "## Provenance", *tables.provenance(result)])


def run_latex(result: Result) -> str:
    """For each benchmark: the headline metrics, the first table of each breakdown, and tests."""
    found = []
    for name, models in result.summary["results"].items():
        benchmark = result.summary["benchmarks"][name]
        metrics, own = glossary.headlines(glossary.metric_names(models)), []
        if metrics:
            own.append(tables.by_model(glossary.size(benchmark), models, metrics))
        own += (tables.by_metric(key, models, m) for key, m in tables.sections(models).items())
        own += [*tables.breakdowns(benchmark, models, "task")[:1], _primary(result, name)]
        for table in own:
            title = table.title + "." * (not table.title.endswith("?"))
            title = f"{name}: {title} {glossary.basis(benchmark)}".strip()
            found.append(table._replace(title=title))
    return _latex(found, " ".join(_how_to_read(result.summary)))


def run_csv(result: Result) -> str:
    """Every estimate at full precision: overall, and for each task, split and phase."""

    def rows() -> Iterator[dict[str, Any]]:
        for benchmark, models in result.summary["results"].items():
            for name, model in models.items():
                groups = {("overall", ""): model["metrics"]}
                for kind in ("task", "split", "phase"):
                    if len(own := model.get(f"by_{kind}", {})) > 1:
                        groups |= {(kind, label): metrics for label, metrics in own.items()}
                names = {"benchmark": benchmark, "model": name, "privileged": model["privileged"]}
                names["partial"] = result.summary["partial"]
                tasks = result.summary["benchmarks"][benchmark]["tasks"]
                for (kind, label), metrics in groups.items():
                    own_tasks = {label: tasks[label]} if kind == "task" else tasks
                    names["success_criterion"] = glossary.criteria(own_tasks)
                    for metric, entry in metrics.items():
                        yield {**entry, **names, "by": kind, "group": label, "metric": metric}

    names = "benchmark model privileged by group metric unit better mean ci_low ci_high"
    counts = "median sd n undefined failed worst_case_mean degenerate partial success_criterion"
    return csv_text(f"{names} {counts}".split(), rows())


def model_card(result: Result) -> str:
    """One card for each of the user's models, or for each baseline in a run of only those."""
    summary, cards = result.summary, dict[str, list[str | Table]]()
    for benchmark, models in summary["results"].items():
        own = [name for name, model in models.items() if not is_baseline(name, model)]
        for name in own or models:
            model, described = models[name], summary["benchmarks"][benchmark]
            beside = {key: models[key] for key in (name, "oracle", "copy-last") if key in models}
            said = (
                f"On {glossary.size(described)}, {name} {model['verdict']['sentence']}: "
                f"{model['verdict']['test']}. It has failures in "
                f"{counted(model['failure_count'], 'context')}. {glossary.basis(described)}"
            ).strip()
            card = cards.setdefault(name, [_heading(1, f"Model card: {name}")])
            card += [_heading(2, benchmark), markdown_text(said)]
            alone = {name: model}
            card += (tables.by_metric(t, beside, m) for t, m in tables.sections(alone).items())
            card += [*_groups(described, alone), tables.efficiency(alone), tables.failures(alone)]
            card.append(tables.skips(alone)._replace(title="Not measured"))
            card += [tables.tasks(described), tables.suite_facts(described)]
            card.append(tables.model_facts(result, benchmark, name)._replace(title="Model"))
    scope = (
        "These figures hold for the suites, splits and horizons above. They are open-loop, and "
        "say nothing of other robots, tasks or longer horizons. There is no overall score."
    )
    ending: list[str | Table] = ["## Scope", scope, *map(markdown_text, _how_to_read(summary))]
    ending += ["## Provenance", *tables.provenance(result)]
    return _markdown(block for card in cards.values() for block in card + ending)


def sheet_markdown(sheet: Sheet) -> str:
    def prose(text: str) -> str:
        """Only a plain name in backticks stays code."""
        pieces = re.split(r"(`[\w-]+`)", text)
        return "".join(own if place % 2 else markdown_text(own) for place, own in enumerate(pieces))

    findings = (f"**{prose(claim)}** {prose(why)}" for claim, why in sheet.findings)
    lead, method = map(markdown_text, sheet.lead), markdown_text(sheet.method)
    blocks: list[str | Table] = [_heading(1, sheet.question), *lead, *findings, method]
    for section in (section for section in sheet.sections if not section.strips):
        blocks += [*map(prose, section.notes), *section.tables]
    return _markdown(blocks)


def sheet_latex(sheet: Sheet) -> str:
    tables_with_notes = (
        table._replace(title=" ".join([f"{table.title}.", *section.notes]).replace("`", ""))
        for section in sheet.sections
        for table in section.tables
    )
    return _latex(tables_with_notes, sheet.method)


def _comparison_tables(pair: Mapping[str, Any]) -> Iterator[Table]:
    for title, rows in comparison_text.families(pair).items():
        yield tables.comparisons(f"{title} comparisons", rows, named=False)


def comparison_markdown(comparison: RunComparison) -> str:
    document = comparison.document
    said = [f"Side {side}: {comparison_text.side_names(document, side)}" for side in "ab"]
    said += [comparison_text.method(document), *(f"Note: {note}" for note in document["notes"])]
    said += (f"Regression: {fault['message']}" for fault in comparison.regressions)
    blocks: list[str | Table] = ["# wamprobe-jax comparison", *map(markdown_text, said)]
    for pair in document["pairs"]:
        blocks += [
            _heading(2, comparison_text.pair_title(pair)),
            comparison_text.failed_counts(document, pair),
        ]
        rows = {row["metric"]: row for row in pair["comparisons"]}
        blocks += _comparison_tables(pair)
        blocks += (tables.changed_most(rows[name]) for name in glossary.headlines(rows))
    return _markdown(blocks)


def comparison_latex(comparison: RunComparison) -> str:
    """Each table names its two sides over their means, since it will be read alone."""
    document, found = comparison.document, list[tables.Table]()
    for pair in document["pairs"]:
        a, b = comparison_text.paper_names(document, pair)
        named = {"mean a": f"{a} (a)", "mean b": f"{b} (b)"}
        title = comparison_text.pair_title({**pair, "a": a, "b": b})
        found += (
            table._replace(
                title=f"{title}. {table.title}. {comparison_text.failed_counts(document, pair)}",
                header=[named.get(cell, cell) for cell in table.header],
            )
            for table in _comparison_tables(pair)
        )
    return _latex(found, comparison_text.method(document))


def comparison_csv(comparison: RunComparison) -> str:
    names = "benchmark a b metric unit better mean_a mean_b difference ci_low ci_high"
    tests = "effect_size p q n exploratory margin outcome"
    return csv_text(f"{names} {tests}".split(), comparison.comparisons)
