"""A document's tables and then its paragraphs, as plain HTML that takes the notebook's style."""

from collections.abc import Iterator, Sequence

from markupsafe import Markup

from wamprobe_jax.reporting.document import (
    Block,
    Cell,
    Document,
    Estimate,
    Paragraph,
    Section,
    Table,
    has_content,
)
from wamprobe_jax.reporting.formats.html import paragraph
from wamprobe_jax.reporting.markup import element
from wamprobe_jax.reporting.text import counted

MOST_ROWS, MOST_BLOCKS = 60, 20


def _flattened(blocks: Sequence[Block]) -> Iterator[Block]:
    for block in filter(has_content, blocks):
        yield from _flattened(block.blocks) if isinstance(block, Section) else [block]


def _rest(items: Sequence[object], most: int, noun: str) -> Iterator[Markup]:
    """A line that counts the items past the first `most`, if there are any."""
    if len(items) > most:
        yield element("p", f"And {counted(len(items) - most, f'more {noun}')}.")


def _cell(tag: str, cell: Cell, side: str) -> Markup:
    """An interval goes under its value, and is never broken."""
    parts: list[object] = [cell]
    if isinstance(cell, Estimate) and cell.interval:
        ends = element("div", cell.interval, style="white-space: nowrap; font-size: 85%")
        parts = [cell.value, " ", ends, str(cell._replace(value="", interval="")).lstrip(", ")]
    return element(tag, *parts, style=f"text-align: {side}")


def _table(table: Table) -> Markup:
    sides = ["left" if place < table.labels else "right" for place in range(len(table.header))]

    def row(tag: str, cells: Sequence[Cell]) -> Markup:
        return element("tr", *(_cell(tag, *pair) for pair in zip(cells, sides, strict=True)))

    rows = [row("td", cells) for cells in table.rows[:MOST_ROWS]]
    grid = element("table", element("thead", row("th", table.header)), element("tbody", *rows))
    title = element("p", element("b", table.title))
    return element("div", title, grid, *_rest(table.rows, MOST_ROWS, "row"))


def render(document: Document) -> str:
    blocks = list(_flattened(document.blocks))
    tables = [block for block in blocks if isinstance(block, Table)]
    notes = [block for block in blocks if isinstance(block, Paragraph)]
    parts = [*map(_table, tables[:MOST_BLOCKS]), *_rest(tables, MOST_BLOCKS, "table")]
    parts += [*map(paragraph, notes[:MOST_BLOCKS]), *_rest(notes, MOST_BLOCKS, "note")]
    # The classes stop MathJax from reading a name with dollar signs as a formula.
    return str(element("div", *parts, class_="tex2jax_ignore mathjax_ignore"))
