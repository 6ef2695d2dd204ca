"""A rescoring in the terminal, and as files."""

import json
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as TerminalTable

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.reporting.content import rescoring_tables as said
from wamprobe_jax.reporting.content.rescoring_tables import Json
from wamprobe_jax.reporting.content.tables import Table
from wamprobe_jax.reporting.document import Section, Sheet
from wamprobe_jax.reporting.exports import csv_text
from wamprobe_jax.reporting.files import SHEET_WRITERS, write_all
from wamprobe_jax.reporting.formats.terminal import literal, printing
from wamprobe_jax.rescoring.run import Rescored
from wamprobe_jax.storage.tables import write_table

_EPISODES = "rescored_episodes"
_SUFFIXES = {"html": "html", "markdown": "md", "latex": "tex"}
_CHARTS = (
    "Success against tolerance. A dashed rule marks a criterion's own tolerance, and a band is the "
    "exact interval at each tolerance."
)
_LONGEST_WORD, _GAP = 32, 2


def _widths(table: Table, room: int) -> list[int]:
    """Labels wrap between words, and numbers never do. What still cannot fit runs past the edge."""
    widths, floors = [], []
    for place, (title, *cells) in enumerate(zip(table.header, *table.rows, strict=True)):
        texts = [title, *cells] if place < table.labels else [*title.split(), *cells]
        widths.append(max(literal(text).cell_len for text in texts))
        words = (literal(word).cell_len for text in texts for word in text.split())
        floors.append(min(_LONGEST_WORD, max(words)) if place < table.labels else widths[-1])
    for _ in range(sum(widths) + _GAP * (len(widths) - 1) - room):
        if not (loose := [at for at, floor in enumerate(floors) if widths[at] > floor]):
            break
        widths[max(loose, key=widths.__getitem__)] -= 1
    return widths


def _print_table(console: Console, table: Table) -> None:
    widths = _widths(table, console.width)
    shown = TerminalTable(
        box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 0, 0, 1), pad_edge=False
    )
    for place, (title, width) in enumerate(zip(table.header, widths, strict=True)):
        side: Any = "left" if place < table.labels else "right"
        shown.add_column(literal(title), justify=side, width=width, overflow="fold")
    for row in table.rows:
        shown.add_row(*map(literal, row))
    console.print(literal(table.title, "bold"))
    usual, console.width = console.width, sum(widths) + _GAP * len(widths)
    console.print(shown)
    console.width = usual
    console.print()


def print_rescoring(document: Json, console: Console | None = None) -> None:
    with printing(console) as console:
        for name, result in document["results"].items():
            console.rule(literal(name, "bold"), align="left")
            for table in said.every_table(result):
                _print_table(console, table)
            for finding in said.findings(result, document["settings"]):
                console.print(literal(finding, "bold cyan"))
            console.print()
        console.print(literal(said.method(document["settings"]), "dim"))


def rescoring_json(document: Json) -> str:
    return json.dumps(document, indent=1, allow_nan=False) + "\n"


def rescoring_sheet(document: Json) -> Sheet:
    settings, sections = document["settings"], []
    findings = [("Warning.", warning) for warning in document["warnings"]]
    for name, result in document["results"].items():
        findings += [(f"{name}:", finding) for finding in said.findings(result, settings)]
        charts = list(said.charts(result))
        tables = list(said.every_table(result))
        sections.append(Section(name, [_CHARTS] * bool(charts), tables, charts))
    lead = f"The same stored episodes under each criterion, from {', '.join(settings['sources'])}."
    question = "Did the robot get better, or the success test looser?"
    lines = [lead, *(f"Note: {note}" for note in document["notes"])]
    return Sheet("rescoring", question, lines, findings, sections, said.method(settings))


def rescoring_csv(document: Json) -> str:
    """Every rate at full precision: over all tasks in both weightings, and for each task."""
    rows = []
    for benchmark, result in document["results"].items():
        for model, criterion, entry in said.entries(result):
            names = {"benchmark": benchmark, "model": model, "criterion": criterion}
            if len(result["tasks"]) > 1:
                rows += [{**names, **own} for own in (entry, entry.get("tasks_equally")) if own]
            for task, own in entry["by_task"].items():
                defined = result["criteria"][criterion]
                hash_ = None if defined["is_recorded"] else defined["tasks"][task]["hash"]
                rows.append({**names, **own, "task": task, "hash": hash_})
    header = "benchmark model task weighted_by criterion hash mean ci_low ci_high successes n"
    return csv_text(f"{header} cut_short lacks_field unstable".split(), rows)


def write_rescoring(rescored: Rescored, folder: Path, *, overwrite: bool = False) -> Path:
    """Write rescore.html, .md, .tex, .json and .csv, and the table of episodes. Gives the page."""
    document, sheet = rescored.document, rescoring_sheet(rescored.document)
    ends = {end: SHEET_WRITERS[name](sheet) for name, end in _SUFFIXES.items()}
    ends |= {"json": rescoring_json(document), "csv": rescoring_csv(document)}
    texts = {folder / f"rescore.{end}": text for end, text in ends.items()}
    tables = [folder / f"{_EPISODES}.{end}" for end in ("parquet", "jsonl")]
    for path in tables:
        if path.exists() and not overwrite and not (folder / "rescore.json").exists():
            raise InputError(f"{path} exists. Choose another --output, or add --overwrite.")
    page = write_all(texts, replaceable=lambda _: overwrite)[0]
    # A large table has no JSON Lines, and must not be left beside an earlier one's.
    tables[1].unlink(missing_ok=True)
    write_table(folder / _EPISODES, rescored.episodes())
    return page
