"""What a report says, apart from any format.

Text is unescaped, and each format escapes it. Paragraphs, notes and captions may be `text.Prose`.
Pictures are finished markup, which only a page shows.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from markupsafe import Markup


class Estimate(NamedTuple):
    """A cell whose parts a format may set under each other.

    >>> print(Estimate("0.5", "[0.4, 0.6]", "m", worst="0.9", failed=2))
    0.5 [0.4, 0.6] m, worst 0.9 (2 failed)
    """

    value: str
    interval: str = ""
    unit: str = ""
    worst: str = ""
    """The mean with failed contexts at their worst."""
    failed: int = 0

    def __str__(self) -> str:
        text = " ".join(filter(None, (self.value, self.interval, self.unit)))
        text += f", worst {self.worst}" if self.worst else ""
        return f"{text} ({self.failed:,} failed)" if self.failed else text


Cell: TypeAlias = str | Estimate
Row: TypeAlias = Mapping[str, Cell]


class Paragraph(NamedTuple):
    text: str
    tone: Literal["plain", "faint", "finding", "warning"] = "plain"
    lead: str = ""
    """Bold words before the text."""
    details: Sequence[str] = ()
    """Faint lines under the text."""


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    labels: int = 1
    """How many of the first columns hold words. The others hold numbers."""
    note: str = ""
    drawn: Markup | None = None
    """A picture of the whole table, which a page shows in its place."""
    marks: Sequence[Markup] = ()
    """Each row's difference drawn against zero, which a page shows after the column `b - a`."""
    optional: Sequence[Sequence[str]] = ()
    """Groups of columns that a narrow terminal leaves out, the last group first."""
    stacked: bool = False
    """A terminal sets every interval under its value, and not only the long ones."""

    @classmethod
    def of(cls, title: str, rows: Sequence[Row], labels: int = 1, note: str = "") -> "Table":
        """From rows that each map the columns' titles to their cells."""
        return cls(
            title, list(rows[0]) if rows else [], [[*row.values()] for row in rows], labels, note
        )


class Figure(NamedTuple):
    caption: str
    pictures: Sequence[Markup]
    title: str = ""


class Gallery(NamedTuple):
    figures: Sequence[Figure]
    layout: Literal["columns", "rows"] = "columns"
    """Figures stand side by side, or each is a row of small pictures."""


class Section(NamedTuple):
    title: str
    blocks: Sequence["Block"]
    notes: Sequence[str] = ()
    """They come first, and go into the caption of each table that is set alone."""
    fold: Literal["open", "closed"] | None = None
    aside: str = ""
    """Faint words beside the title of a fold."""
    kind: str = "section"
    """Names its anchor, and what was left out when there are too many."""
    page_only: bool = False


Block: TypeAlias = Paragraph | Table | Gallery | Section


class Document(NamedTuple):
    blocks: Sequence[Block]
    kind: str = ""
    title: str = ""
    method: str = ""
    """How to read the numbers. It goes into the caption of each table that is set alone."""
    subject: str = ""
    """Tells the page from others of its kind, in a browser's tab."""


class Records(NamedTuple):
    """Numbers at full precision, for programs. A row's `ci` fills `ci_low` and `ci_high`."""

    header: Sequence[str]
    rows: Iterable[Mapping[str, Any]]


def faint(texts: Iterable[str]) -> list[Paragraph]:
    """A faint paragraph for each text that is not empty."""
    return [Paragraph(text, "faint") for text in texts if text]


def findings(claims: Iterable[tuple[str, str]]) -> list[Paragraph]:
    """A paragraph for each claim and its evidence."""
    return [Paragraph(evidence, "finding", claim) for claim, evidence in claims]


def folded(table: Table, fold: Literal["open", "closed"] = "closed", aside: str = "") -> Section:
    """A table that a click on its title shows or hides."""
    return Section(table.title, [table._replace(title="")], fold=fold, aside=aside)


def has_content(block: Block) -> bool:
    """Formats leave out tables with no rows, and sections that hold nothing else."""
    match block:
        case Section():
            return bool(block.notes) or any(map(has_content, block.blocks))
        case Table():
            return bool(block.rows)
        case Gallery():
            return bool(block.figures)
    return True


def without_pictures(blocks: Iterable[Block]) -> Iterator[Paragraph | Table | Section]:
    """The blocks that a format with only text shows."""
    for block in filter(has_content, blocks):
        if not (isinstance(block, Gallery) or (isinstance(block, Section) and block.page_only)):
            yield block
