"""A document in a terminal. All text goes to Rich as Text, so it is never read as markup."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import rich.table
from rich import box
from rich.cells import cell_len
from rich.console import Console, JustifyMethod
from rich.padding import Padding
from rich.text import Text

from wamprobe_jax.reporting.document import (
    Block,
    Cell,
    Document,
    Estimate,
    Paragraph,
    Table,
    faint,
    without_pictures,
)
from wamprobe_jax.reporting.text import printable, without_backticks

_STYLES = {"plain": "", "faint": "dim", "finding": "", "warning": "yellow"}
# Widths in characters.
_LONG_ESTIMATE, _LONG_HEADING, _LONG_LABEL, _SHORT_LABEL = 23, 14, 24, 8


@dataclasses.dataclass
class _Column:
    title: str
    cells: list[Text]
    is_label: bool
    longest_word: int
    width: int


def _text(text: object, style: str = "") -> Text:
    return Text(printable(text), style)


def _cell(cell: Cell, *, stacked: bool) -> Text:
    if not isinstance(cell, Estimate) or (not stacked and len(str(cell)) <= _LONG_ESTIMATE):
        return _text(cell)
    lines = (
        _text(cell.value),
        _text(cell.interval.replace(", ", ","), "dim"),
        _text(cell.unit, "dim"),
        _text(cell.worst and f"worst {cell.worst}", "yellow"),
        _text(f"{cell.failed:,} failed" if cell.failed else "", "yellow"),
    )
    return Text("\n").join(filter(None, lines))


def _columns(table: Table) -> Iterator[_Column]:
    """A table's columns with their widths. Labels and long headings may wrap, numbers never."""
    for place, title in enumerate(table.header):
        cells = [_cell(row[place], stacked=table.stacked) for row in table.rows]
        is_label, heading = place < table.labels, _text(title).cell_len
        texts = [title, *(cell.plain for cell in cells)] if is_label else [title]
        word = max((_text(word).cell_len for text in texts for word in text.split()), default=0)
        if not is_label:
            heading = max(min(word, _LONG_LABEL), min(heading, _LONG_HEADING))
        lines = (cell_len(line) for cell in cells for line in cell.plain.split("\n"))
        yield _Column(title, cells, is_label, word, max(heading, *lines))


def _least_width(columns: Sequence[_Column]) -> int:
    """With long labels wrapped, and one space between columns."""
    widths = [min(c.width, _LONG_LABEL) if c.is_label else c.width for c in columns]
    return sum(widths) + len(widths) - 1


def _parts(table: Table, room: int) -> list[list[_Column]]:
    """Splits the numbers among as few tables as fit, each of which repeats the labels."""
    columns = list(_columns(table))
    for group in reversed(table.optional):
        if _least_width(columns) > room:
            columns = [column for column in columns if column.title not in group]
    labels, numbers = columns[: table.labels], columns[table.labels :]
    parts = [labels + numbers[:1]]
    for column in numbers[1:]:
        if _least_width([*parts[-1], column]) > room:
            parts.append([dataclasses.replace(label) for label in labels])
        parts[-1].append(column)
    return parts


def _grid(columns: Sequence[_Column], room: int) -> rich.table.Table:
    """Narrows the labels to fit, between words if it can. What cannot fit runs past the edge."""
    gaps = len(columns) - 1
    gap = 2 if _least_width(columns) + gaps <= room else 1
    for _ in range(sum(column.width for column in columns) + gap * gaps - room):
        if loose := [c for c in columns if c.is_label and c.width > _SHORT_LABEL]:
            widest = max(loose, key=lambda c: (c.width > c.longest_word, c.width))
            widest.width -= 1
    width = sum(column.width for column in columns) + gap * gaps
    grid = rich.table.Table(box=box.SIMPLE_HEAD, show_edge=False, padding=0, width=width)
    # The cells pad themselves, since releases of Rich differ in how they count a table's padding.
    pads = [(0, 0, 0, 0), *[(0, 0, 0, gap - 1)] * gaps]
    for column, pad in zip(columns, pads, strict=True):
        side: JustifyMethod = "left" if column.is_label else "right"
        title = Padding(_text(column.title), pad)
        grid.add_column(title, justify=side, width=column.width + pad[3], overflow="fold")
    for row in zip(*(column.cells for column in columns), strict=True):
        grid.add_row(*map(Padding, row, pads))
    return grid


def _print_paragraph(console: Console, block: Paragraph) -> None:
    lead = _text(
        block.lead and f"{block.lead} ", "bold cyan" if block.tone == "finding" else "bold"
    )
    console.print(Text.assemble(lead, _text(block.text, _STYLES[block.tone])))
    for line in block.details:
        console.print(Padding(_text(line, "dim"), (0, 0, 0, 2), expand=False))
    if block.tone == "finding":
        console.print()


def _print_blocks(console: Console, blocks: Iterable[Block]) -> None:
    for block in without_pictures(blocks):
        if isinstance(block, Paragraph):
            _print_paragraph(console, block)
            continue
        if block.title:
            console.print(_text(block.title, "bold"))
        if isinstance(block, Table):
            _print_blocks(console, faint([without_backticks(block.note)]))
            for columns in _parts(block, console.width):
                console.print(_grid(columns, console.width), "", crop=False)
        else:
            _print_blocks(console, faint(block.notes))
            console.print()
            _print_blocks(console, block.blocks)
            console.print()


def show(document: Document, console: Console | None = None, *, page: Path | None = None) -> None:
    """Print a document, and then the path of its full `page`."""
    console = console or Console(highlight=False)
    with console.capture() as captured:
        _print_blocks(console, document.blocks)
        if page:
            console.print(_text(f"Report: {page}"), soft_wrap=True)
    lines = "\n".join(line.rstrip() for line in captured.get().splitlines())
    text = re.sub("\n{3,}", "\n\n", lines).rstrip() + "\n"
    # What the terminal cannot encode is spelt out, so a finished run cannot end in an error.
    console.file.write(text.encode(console.encoding, "backslashreplace").decode(console.encoding))
    console.file.flush()
