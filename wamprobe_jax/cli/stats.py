"""The `stats` command."""

import enum
import json
import math
from pathlib import Path
from typing import Annotated, Any

import typer


class IntervalMethod(enum.Enum):
    T = "t"
    PERCENTILE = "percentile"
    BCA = "bca"


def _column(help: str) -> Any:
    return typer.Option(metavar="COLUMN", help=help)


def stats(
    table: Annotated[Path, typer.Argument(help="A CSV, TSV, JSONL or Parquet file of results.")],
    value: Annotated[str, _column("The scores, or true/false successes.")],
    by: Annotated[str | None, _column("The groups to compare, such as the model.")] = None,
    pair: Annotated[str | None, _column("An id that matches rows between groups.")] = None,
    cluster: Annotated[str | None, _column("Marks dependent rows, such as an episode's.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    confidence: Annotated[float, typer.Option(help="The level of the intervals.")] = 0.95,
    bootstrap: Annotated[int, typer.Option(min=1, max=1_000_000, help="Resamples to draw.")] = 2000,
    interval: Annotated[
        IntervalMethod,
        typer.Option("--interval", "--method", help="The kind of bootstrap interval."),
    ] = IntervalMethod.T,
    seed: Annotated[int, typer.Option(help="Seeds the resamples.")] = 0,
    wilcoxon: Annotated[bool, typer.Option("--wilcoxon", help="Test pairs by rank.")] = False,
    detect: Annotated[
        float | None,
        typer.Option(metavar="DIFFERENCE", help="Give the rows needed to detect this difference."),
    ] = None,
    decimal: Annotated[
        str | None, typer.Option(metavar="MARK", help="'.' or ',', if the cells do not show which.")
    ] = None,
    encoding: Annotated[
        str | None, typer.Option(help="For text that is not Unicode, such as cp1252.")
    ] = None,
) -> None:
    """Confidence intervals and tests for any table of results."""
    from wamprobe_jax.evaluation.table_statistics import Options, analyse_table

    document, notes = analyse_table(
        table,
        value,
        by=by,
        pair=pair,
        cluster=cluster,
        options=Options(confidence, bootstrap, interval.value, seed, wilcoxon, detect),
        decimal=decimal,
        encoding=encoding,
    )
    for note in notes:
        typer.echo(note, err=True)
    if as_json:
        typer.echo(json.dumps(document, indent=2, allow_nan=False))
        return

    level = f"{100 * confidence:g}% interval"
    _print_table(
        ["group", "mean", level, "n", "missing", "method"],
        [
            [name, *_estimate(row["mean"], row["ci"]), row["n"], row["missing"], row["interval"]]
            for name, row in document["groups"].items()
        ],
    )
    if document["comparisons"]:
        fields = ["p", "q", "effect_size", "n", "test", *(["n_needed"] if detect else [])]
        typer.echo()
        _print_table(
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


def _print_table(header: list[str], rows: list[list[Any]]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    console = Console(width=10_000)  # a narrow terminal must not cut digits off

    def shown(cell: Any) -> Text:
        text = "-" if cell is None else f"{cell:.3g}" if isinstance(cell, float) else str(cell)
        # Text is never read as markup, and repr spells out terminal control codes.
        text = text if text.isprintable() else repr(text)
        return Text(text.encode(console.encoding, "backslashreplace").decode(console.encoding))

    table = Table(*header, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*map(shown, row))
    console.print(table)
