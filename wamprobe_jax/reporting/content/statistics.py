"""What the `stats` command prints."""

import math
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text


def print_statistics(document: dict[str, Any], confidence: float, *, with_sizes: bool) -> None:
    """The groups, and then their comparisons. `with_sizes` adds the rows that each would need."""
    console = Console(width=10_000)  # a narrow terminal must not cut digits off
    level = f"{100 * confidence:g}% interval"
    _print_table(
        console,
        ["group", "mean", level, "n", "missing", "method"],
        [
            [name, *_estimate(row["mean"], row["ci"]), row["n"], row["missing"], row["interval"]]
            for name, row in document["groups"].items()
        ],
    )
    if document["comparisons"]:
        fields = ["p", "q", "effect_size", "n", "test", *(["n_needed"] if with_sizes else [])]
        console.print()
        _print_table(
            console,
            ["a", "b", "b - a", level, *(field.replace("_", " ") for field in fields)],
            [
                [
                    row["a"],
                    row["b"],
                    *_estimate(row["difference"], row["ci"]),
                    *map(row.get, fields),
                ]
                for row in document["comparisons"]
            ],
        )


def _estimate(centre: float | None, ends: list[Any]) -> tuple[str | None, str | None]:
    """An estimate and its interval, with enough digits to show three of the interval's width."""
    if centre is None or None in ends:
        return (None if centre is None else f"{centre:.6g}"), None
    width, size = ends[1] - ends[0], max(map(abs, ends))
    digits = min(15, 3 + max(1, math.ceil(math.log10(size / width)))) if width else 10
    return f"{centre:.{digits}g}", f"[{ends[0]:.{digits}g}, {ends[1]:.{digits}g}]"


def _print_table(console: Console, header: list[str], rows: list[list[Any]]) -> None:
    def shown(cell: Any) -> Text:
        text = "-" if cell is None else f"{cell:.3g}" if isinstance(cell, float) else str(cell)
        # Text is never read as markup, and repr spells out terminal control codes.
        text = text if text.isprintable() else repr(text)
        return Text(text.encode(console.encoding, "backslashreplace").decode(console.encoding))

    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(shown, row))
    console.print(table)
