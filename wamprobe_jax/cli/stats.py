"""The `stats` command."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from wamprobe_jax.cli.process import say
from wamprobe_jax.core.printable import printable


def _column(help: str) -> Any:
    return typer.Option(metavar="COLUMN", help=help)


def stats(
    table: Annotated[
        Path, typer.Argument(help="A table of results: CSV, JSON, Parquet, Feather or .xlsx.")
    ],
    value: Annotated[str, _column("The scores, or true/false successes.")],
    by: Annotated[str | None, _column("The groups to compare, such as the model.")] = None,
    pair: Annotated[str | None, _column("An id that matches rows between groups.")] = None,
    cluster: Annotated[str | None, _column("Marks dependent rows, such as an episode's.")] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    confidence: Annotated[float, typer.Option(help="The level of the intervals.")] = 0.95,
    bootstrap: Annotated[int, typer.Option(min=1, max=1_000_000, help="Resamples to draw.")] = 2000,
    interval: Annotated[
        Literal["t", "percentile", "bca"],
        typer.Option("--interval", "--method", help="The kind of bootstrap interval."),
    ] = "t",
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
    from wamprobe_jax.comparing.table_statistics import Options, analyse_table
    from wamprobe_jax.reporting.content.statistics import summary
    from wamprobe_jax.reporting.formats import terminal

    document, notes = analyse_table(
        table,
        value,
        by=by,
        pair=pair,
        cluster=cluster,
        options=Options(confidence, bootstrap, interval, seed, wilcoxon, detect),
        decimal=decimal,
        encoding=encoding,
    )
    for note in notes:
        say(printable(note), err=True)
    if as_json:
        print(json.dumps(document, indent=2, allow_nan=False))
    else:
        terminal.show(summary(document, confidence, with_sizes=detect is not None))
