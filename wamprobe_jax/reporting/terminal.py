"""A result, as a terminal shows it. Users' text goes in as Text, so it is never read as markup."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from wamprobe_jax.evaluation.result import Result
from wamprobe_jax.reporting import glossary
from wamprobe_jax.reporting.findings import findings
from wamprobe_jax.reporting.glossary import Models
from wamprobe_jax.reporting.text import counted, interval, measure, printable

_NAME_WIDTH = 24


def plain(text: object, style: str = "") -> Text:
    return Text(printable(text), style)


def new_table(first: str, others: Iterable[str]) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=0)
    table.add_column(plain(first), max_width=_NAME_WIDTH, overflow="fold")
    for heading in others:
        table.add_column(plain(heading), justify="right", overflow="fold")
    return table


def _cell(entry: Mapping[str, Any] | None, unit: str) -> Text:
    """The mean over its interval. A unit that differs from the column's is named."""
    if entry is None:
        return Text("-", "dim")
    decimals = 3 if entry["unit"] else 2
    own_unit = "" if entry["unit"] == unit else f" {entry['unit']}"
    cell = plain(measure(entry["mean"], entry["unit"], decimals) + own_unit)
    if ends := interval(entry, decimals).replace(" ", ""):
        cell.append(f"\n{ends}", "dim")
    if "worst_case_mean" in entry:
        cell.append(f"\nworst {measure(entry['worst_case_mean'], '', decimals)}", "yellow")
    return cell


def _fitted(
    console: Console, first: str, rows: Sequence[str], columns: Mapping[str, Sequence[Text]]
) -> None:
    """Print the columns in as few tables as fit the terminal, with no number cut or folded."""
    room = console.width - min(_NAME_WIDTH, max(plain(row).cell_len for row in [first, *rows]))
    pages: list[list[str]] = [[]]
    used = 0
    for heading, cells in columns.items():
        width = 1 + max(line.cell_len for cell in [plain(heading), *cells] for line in cell.split())
        if pages[-1] and used + width > room:
            pages.append([])
            used = 0
        pages[-1].append(heading)
        used += width
    for page in pages:
        table = new_table(first, (f" {heading}" for heading in page))
        for place, row in enumerate(rows):
            table.add_row(plain(row), *(columns[heading][place] for heading in page))
        console.print(table)
        console.print()


def _marked(name: str, model: Mapping[str, Any]) -> str:
    return f"{name}*" if model["privileged"] else name


def _headline_table(console: Console, models: Models) -> None:
    names, columns = glossary.metric_names(models), {}
    shown = glossary.headlines(names)
    # Five columns fit 80 characters beside the baselines' names.
    for name in shown[: 4 if console.width < 90 else None] if len(names) > len(shown) else shown:
        entries = [model["metrics"].get(name) for model in models.values()]
        first = next(entry for entry in entries if entry)
        unit = f"({first['unit']})" if first["unit"] else ""
        heading = " ".join(
            filter(None, [name, unit, glossary.ARROWS[glossary.direction(name, first)]])
        )
        columns[heading] = [_cell(entry, first["unit"]) for entry in entries]
    if columns:
        _fitted(console, "model", [_marked(*item) for item in models.items()], columns)


def _task_table(console: Console, benchmark: Mapping[str, Any], models: Models) -> None:
    if (metric := glossary.task_metric(benchmark, models)) is None:
        return
    scored = {name: model for name, model in models.items() if metric in model["metrics"]}
    unit = next(iter(scored.values()))["metrics"][metric]["unit"]
    tasks = list(benchmark["tasks"])
    columns = {
        _marked(name, model): [_cell(model["by_task"].get(t, {}).get(metric), unit) for t in tasks]
        for name, model in scored.items()
    }
    console.print(plain(f"{metric} by task: {glossary.term(metric).meaning}"))
    _fitted(console, "task", tasks, columns)


def _verdicts(console: Console, models: Models) -> None:
    for name, model in models.items():
        verdict = model["verdict"]
        said = plain(f"{name} {verdict['sentence']}", "bold")
        console.print(Text.assemble(said, plain(f": {verdict['test']}.", "dim")))
    for finding in findings(models):
        console.print()
        console.print(plain(finding, "cyan"))


def _failures(console: Console, models: Models) -> None:
    for name, model in models.items():
        if model["failure_count"]:
            kinds = ", ".join(Counter(failure["kind"] for failure in model["failures"]))
            first = model["failures"][0]
            console.print()
            said = f"{name} failed on {counted(model['failure_count'], 'context')} ({kinds})."
            console.print(plain(said, "yellow"))
            console.print(plain(f"The first, {first['context_id']}: {first['message']}"))


def print_result(result: Result, console: Console | None = None) -> None:
    """Each benchmark's headline metrics, verdicts and failures, then notes and the report."""
    console, summary = console or Console(highlight=False), result.summary
    for name, models in summary["results"].items():
        benchmark = summary["benchmarks"][name]
        size = (
            f"{counted(benchmark['contexts'], 'context')}, K = {benchmark['branches']}, "
            f"H = {benchmark['horizon']}, {summary['settings']['confidence'] * 100:g}% intervals"
        )
        console.print(Text.assemble(plain(name, "bold"), f": {size}\n"))
        _headline_table(console, models)
        _task_table(console, benchmark, models)
        _verdicts(console, models)
        _failures(console, models)
        for note in benchmark["notes"]:
            console.print(plain(f"Note: {note}"))
        console.print()
    everyone = [model for models in summary["results"].values() for model in models.values()]
    if any(model["privileged"] for model in everyone):
        console.print(Text("* Privileged: it is built from the true futures.", "dim"))
    if result.failure_count:
        said = "Means leave failed contexts out. 'worst' counts them at the metric's worst value."
        console.print(Text(said, "dim"))
    for note in summary["notes"]:
        console.print(plain(f"Note: {note}"))
    if summary["partial"]:
        said = "Partial result: the run stopped early. Run the same command again to finish it."
        console.print(Text(said, "bold yellow"))
    if result.folder is not None and (report := result.folder / "report.html").exists():
        console.print(plain(f"Report: {report}"), soft_wrap=True)
