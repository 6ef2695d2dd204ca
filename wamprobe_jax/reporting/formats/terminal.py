"""Results as a terminal shows them. Users' text goes in as Text, so it is never read as markup."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from wamprobe_jax.comparing.run_comparison import RunComparison
from wamprobe_jax.reporting.content import comparison_text, glossary, tables
from wamprobe_jax.reporting.content.findings import findings
from wamprobe_jax.reporting.content.glossary import Models, marked
from wamprobe_jax.reporting.document import Sheet
from wamprobe_jax.reporting.text import counted, interval, measure, printable
from wamprobe_jax.runtime.result import Result

_NAME_WIDTH, _LONGEST_CELL, _LEAST_HEADLINES = 24, 23, 4
Columns = Sequence[tuple[str, Sequence[Text]]]


def literal(text: object, style: str = "") -> Text:
    return Text(printable(text), style)


@contextlib.contextmanager
def printing(console: Console | None) -> Iterator[Console]:
    """What the terminal cannot encode is spelt out, so a finished run cannot end in an error."""
    console = console or Console(highlight=False)
    with console.capture() as captured:
        yield console
    text = "".join(f"{line.rstrip()}\n" for line in captured.get().splitlines())
    console.file.write(text.encode(console.encoding, "backslashreplace").decode(console.encoding))
    console.file.flush()


def _indented(console: Console, text: str) -> None:
    console.print(Padding(literal(text, "dim"), (0, 0, 0, 2), expand=False))


def _print_columns(
    console: Console, first: str, rows: Sequence[str], columns: Columns, least: int | None = None
) -> None:
    """As few tables as fit, with no number cut. Columns past `least` never start a new table."""
    room = console.width - min(_NAME_WIDTH, max(literal(row).cell_len for row in [first, *rows]))
    pages: list[list[tuple[str, Sequence[Text]]]] = [[]]
    used = 0
    for place, (title, cells) in enumerate(columns):
        lines = [line for cell in (literal(title), *cells) for line in cell.split()]
        width = 1 + max(line.cell_len for line in lines)
        if pages[-1] and used + width > room:
            if least is not None and place >= least:
                break
            pages.append([])
            used = 0
        pages[-1].append((title, cells))
        used += width
    for page in pages:
        roomy = len(pages) == 1 and used + len(page) <= room
        table = Table(
            box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, roomy), pad_edge=False
        )
        table.add_column(literal(first), max_width=_NAME_WIDTH, overflow="fold")
        for title, _ in page:
            table.add_column(literal(title), justify="right", overflow="fold")
        for place, row in enumerate(rows):
            table.add_row(literal(row), *(cells[place] for _, cells in page))
        console.print(table)
        console.print()


def _cell(entry: Mapping[str, Any] | None, unit: str) -> Text:
    """The mean over its interval. A unit that is not the heading's is named."""
    if entry is None:
        return Text(tables.SKIPPED, "dim")
    decimals = 3 if entry["unit"] else 2
    cell = literal(measure(entry["mean"], entry["unit"], decimals))
    if ends := interval(entry, decimals).replace(" ", ""):
        cell.append(f"\n{ends}", "dim")
    if entry["unit"] != unit:
        cell.append(f"\n{printable(entry['unit'])}", "dim")
    if "worst_case_mean" in entry:
        cell.append(f"\nworst {measure(entry['worst_case_mean'], '', decimals)}", "yellow")
    return cell


def _headline_table(console: Console, models: Models) -> None:
    names, columns = glossary.metric_names(models), []
    shown = glossary.headlines(names)
    for name in shown:
        unit = glossary.shared_unit(glossary.entries(models, name).values())
        cells = [_cell(model["metrics"].get(name), unit) for model in models.values()]
        columns.append((glossary.heading(models, name), cells))
    if columns:
        least = _LEAST_HEADLINES if len(names) > len(shown) else None
        _print_columns(console, "model", [marked(*item) for item in models.items()], columns, least)


def _task_table(console: Console, benchmark: Mapping[str, Any], models: Models) -> None:
    if (metric := glossary.task_metric(benchmark, models)) is None:
        return
    scores = glossary.task_scores(benchmark, models)
    tasks = [
        task if shown == metric else f"{task}: {glossary.heading(models, shown)}"
        for task, (shown, _) in scores.items()
    ]
    rows = [glossary.entries(own, shown) for shown, own in scores.values()]
    columns = [
        (marked(name, model), [_cell(r.get(name), glossary.shared_unit(r.values())) for r in rows])
        for name, model in models.items()
        if any(name in row for row in rows)
    ]
    console.print(literal(f"{glossary.heading(models, metric)} by task", "bold"))
    _indented(console, glossary.term(metric).meaning.replace("`", ""))
    _print_columns(console, "task", tasks, columns)


def _verdicts_and_failures(console: Console, models: Models) -> None:
    for name, model in models.items():
        console.print(
            Text.assemble(literal(name, "bold"), literal(f" {model['verdict']['sentence']}:"))
        )
        _indented(console, f"{model['verdict']['test']}.")
    for name, model in models.items():
        if model["failure_count"]:
            kinds = ", ".join(dict.fromkeys(failure["kind"] for failure in model["failures"]))
            said = f"{name} has failures in {counted(model['failure_count'], 'context')} ({kinds})."
            console.print()
            console.print(literal(said, "yellow"))
            for first in model["failures"][:1]:
                _indented(console, f"The first, {first['context_id']}: {first['message']}")


def print_result(result: Result, console: Console | None = None) -> None:
    """Each benchmark's headline metrics, verdicts and failures, then findings, notes and report."""
    summary = result.summary
    with printing(console) as console:
        for name, models in summary["results"].items():
            benchmark, level = summary["benchmarks"][name], glossary.level(summary["settings"])
            size = f": {glossary.size(benchmark)}, {level} intervals\n"
            console.print(Text.assemble(literal(name, "bold"), size))
            _headline_table(console, models)
            _task_table(console, benchmark, models)
            if basis := glossary.basis(benchmark):
                console.print(literal(basis, "dim"))
            if (latency := tables.latency_by_steps(models)).rows:
                console.print(literal(latency.title, "bold"))
                _print_table(console, latency, leave_out=latency.header[3:])
            _verdicts_and_failures(console, models)
            for note in benchmark["notes"]:
                console.print(literal(f"Note: {note}"))
            console.print()
        for claim, evidence in findings(summary["results"]):
            console.print(Text.assemble(literal(claim, "bold cyan"), " ", literal(evidence), "\n"))
        for note in glossary.cautions(summary):
            console.print(literal(note, "dim"))
        for note in summary["notes"]:
            console.print(literal(f"Note: {note}"))
        if summary["partial"]:
            console.print(literal(glossary.PARTIAL, "bold yellow"))
        if result.folder is not None and (report := result.folder / "report.html").exists():
            console.print(literal(f"Report: {report}"), soft_wrap=True)


def _compact(cell: str) -> Text:
    """A long interval goes under its estimate."""
    cell = printable(cell).replace(", ", ",")
    return Text(cell.replace(" [", "\n[") if len(cell) > _LONGEST_CELL else cell)


def _print_table(console: Console, table: tables.Table, leave_out: Sequence[str] = ()) -> None:
    first, *others = zip(*table.rows, strict=True)
    columns = [
        (title, [_compact(cell) for cell in cells])
        for title, cells in zip(table.header[1:], others, strict=True)
        if title not in leave_out
    ]
    _print_columns(console, table.header[0], first, columns)


def print_sheet(sheet: Sheet, page: Path, console: Console | None = None) -> None:
    with printing(console) as console:
        for section in (section for section in sheet.sections if section.is_headline):
            for table in (table for table in section.tables if table.rows):
                console.print(literal(table.title, "bold"))
                _print_table(console, table)
                console.print()
        for claim, evidence in sheet.findings:
            console.print(Text.assemble(literal(claim, "bold cyan"), " ", literal(evidence)))
        console.print(literal(sheet.method, "dim"))
        console.print(literal(f"Report: {page}"), soft_wrap=True)


def print_comparison(comparison: RunComparison, console: Console | None = None) -> None:
    """Each pair's differences and the contexts that changed most, then the notes."""
    document = comparison.document
    with printing(console) as console:
        for side in "ab":
            console.print(literal(f"{side}: {comparison_text.side_names(document, side)}"))
        for pair in document["pairs"]:
            rows = pair["comparisons"]
            console.print()
            console.print(literal(comparison_text.pair_title(pair), "bold"))
            console.print(literal(comparison_text.failed_counts(document, pair)))
            console.print()
            narrow = ("mean a", "mean b") if console.width < 110 else ()
            for title, own in comparison_text.families(pair).items():
                table = tables.comparisons(title, own, named=False)
                header = [f"{title.lower()} metric", *table.header[1:]]
                _print_table(console, table._replace(header=header), narrow)
            changed = {row["metric"]: row for row in rows if row["changed_most"] and row["better"]}
            for name in glossary.headlines(changed)[:2]:
                table = tables.changed_most(changed[name])
                console.print(literal(table.title))
                _print_table(console, table)
        console.print(literal(comparison_text.method(document), "dim"))
        for note in document["notes"]:
            console.print(literal(f"Note: {note}"))
