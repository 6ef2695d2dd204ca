"""A document as one HTML page with no script, which needs no other file and no network."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from markupsafe import Markup

from wamprobe_jax.reporting.abridging import Abridger, fitted
from wamprobe_jax.reporting.document import (
    Block,
    Cell,
    Document,
    Estimate,
    Figure,
    Gallery,
    Paragraph,
    Section,
    Table,
    faint,
    has_content,
)
from wamprobe_jax.reporting.markup import element, prose
from wamprobe_jax.reporting.text import counted

STYLE = Path(__file__).with_name("style.css")
_START = Markup("""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
 content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<link rel="icon" href="data:,">
{title}
<style>{style}</style>
</head>
<body>
<main>
""")
_END = "</main>\n</body>\n</html>\n"


def paragraph(block: Paragraph) -> Markup:
    lead = [element("b", prose(block.lead)), " "] if block.lead else []
    details = (element("small", " ", prose(line)) for line in block.details)
    return element("p", *lead, prose(block.text), *details, class_=block.tone)


def _cell(cell: Cell, *, stacked: bool) -> Markup:
    if stacked and isinstance(cell, Estimate) and cell.interval:
        return element("td", cell.value, " ", element("small", cell._replace(value="")))
    return element("td", cell)


def _table(table: Table, most_rows: int) -> Iterator[Markup]:
    if table.title:
        yield element("h4", table.title)
    yield from map(paragraph, faint([table.note]))
    header = [element("th", title, scope="col") for title in table.header]
    rows = [[_cell(c, stacked=not table.marks) for c in row] for row in table.rows[:most_rows]]
    if table.marks:
        place, scale = table.header.index("b - a") + 1, element("small", "on the row's own scale")
        header.insert(place, element("th", "against 0", scale, scope="col", class_="drawn"))
        for row, mark in zip(rows, table.marks, strict=False):
            row.insert(place, element("td", mark, class_="drawn"))
    head, body = element("thead", element("tr", *header)), (element("tr", *row) for row in rows)
    grid = element("table", head, *body, class_=f"labels-{table.labels}")
    yield element("div", grid, class_="scroll", tabindex=0)
    if more := len(table.rows) - len(rows):
        text = f"And {counted(more, 'more row')}, which the result's JSON files hold."
        yield paragraph(Paragraph(text, "faint"))


def _figure(figure: Figure) -> Markup:
    caption = element("figcaption", element("b", figure.title), " ", prose(figure.caption))
    return element("figure", caption, *figure.pictures)


def _blocks(blocks: Iterable[Block], most_rows: int) -> Iterator[Markup]:
    for block in filter(has_content, blocks):
        match block:
            case Paragraph():
                yield paragraph(block)
            case Table():
                yield from [block.drawn] if block.drawn else _table(block, most_rows)
            case Gallery():
                yield element("div", *map(_figure, block.figures), class_=block.layout)
            case Section(fold=None):
                yield element("h3", block.title)
                yield from _contents(block, most_rows)
            case Section():
                aside = element("span", block.aside, class_="faint")
                parts = element("summary", block.title, " ", aside), *_contents(block, most_rows)
                yield element("details", *parts, open="" if block.fold == "open" else None)


def _contents(section: Section, most_rows: int) -> Iterator[Markup]:
    return _blocks([*faint(section.notes), *section.blocks], most_rows)


def _page(document: Document, abridger: Abridger) -> Iterator[str]:
    """The header with what stands outside any section, and then the sections."""
    name, most_rows = f"wamprobe-jax {document.kind}", abridger.limits.rows
    blocks = list(filter(has_content, document.blocks))
    lead = [block for block in blocks if not isinstance(block, Section)]
    sections = {f"{b.kind}-{place}": b for place, b in enumerate(blocks) if isinstance(b, Section)}
    links = (element("a", section.title, href=f"#{id_}") for id_, section in sections.items())
    style = Markup(STYLE.read_text(encoding="utf-8"))
    tab = element("title", name, document.subject and f": {document.subject}")
    yield _START.format(title=tab, style=style)
    titles = element("p", name, class_="brand"), element("h1", document.title)
    yield element("header", *titles, *_blocks(lead, most_rows), element("nav", *links))
    yield from map(paragraph, abridger.warnings())
    for id_, section in sections.items():
        yield "\n".join([element("h2", section.title, id=id_), *_contents(section, most_rows), ""])
    yield _END


def render_abridged(build: Callable[[Abridger], Document]) -> str:
    """The fullest page that fits, of a document that `build` keeps to the abridger's limits."""
    return fitted(lambda abridger: _page(build(abridger), abridger))


def render(document: Document) -> str:
    return render_abridged(
        lambda abridger: document._replace(blocks=abridger.blocks(document.blocks))
    )
