"""A report as findings, tables and figures, which each format then lays out in its own way."""

from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup

from wamprobe_jax.reporting.content.tables import Table


class Section(NamedTuple):
    title: str
    notes: Sequence[str] = ()
    tables: Sequence[Table] = ()
    figures: Sequence[tuple[str, Markup]] = ()
    """Each with its caption."""
    strips: Sequence[tuple[str, Sequence[Markup]]] = ()
    """Rows of small pictures, side by side, each row with its caption."""
    is_headline: bool = False
    """A terminal shows its tables too."""


class Sheet(NamedTuple):
    kind: str
    question: str
    lead: Sequence[str]
    findings: Sequence[tuple[str, str]]
    """Each claim with its evidence."""
    sections: Sequence[Section]
    method: str
    """How to read the intervals. It goes with every exported table."""
