"""`wamprobe-jax list` and `wamprobe-jax schema`"""

import enum
import json
from typing import Annotated

import typer

from wamprobe_jax.catalog.benchmarks import BENCHMARKS
from wamprobe_jax.catalog.metrics import METRICS
from wamprobe_jax.catalog.models import MODELS
from wamprobe_jax.catalog.studies import STUDIES


class Kind(enum.StrEnum):
    MODELS = "models"
    BENCHMARKS = "benchmarks"
    METRICS = "metrics"
    STUDIES = "studies"


def list_names(
    kind: Annotated[Kind | None, typer.Argument(help="Default: all of them.")] = None,
) -> None:
    """List the models, benchmarks, metrics or studies that have names."""
    from rich.console import Console
    from rich.table import Column, Table

    console = Console(markup=False, highlight=False)
    for shown in [kind] if kind else Kind:
        middle = ("Default", "Better") if shown is Kind.METRICS else ("Default",)
        names = Column(shown.capitalize(), no_wrap=True, style="bold")
        table = Table(names, *middle, "What it is", box=None, pad_edge=False)
        if shown is Kind.METRICS:
            for metric in METRICS:
                default = "yes" if metric.selection == "default" else ""
                table.add_row(metric.name, default, metric.better, metric.meaning.replace("`", ""))
        else:
            for entry in {Kind.MODELS: MODELS, Kind.BENCHMARKS: BENCHMARKS}.get(shown, STUDIES):
                table.add_row(entry.name, "yes" if entry.default else "", entry.summary)
        console.print(table, "")


def schema(
    name: Annotated[str, typer.Argument(help="capabilities, interventions or results.")],
) -> None:
    """Print the JSON Schema of a stored format."""
    from wamprobe_jax.storage.schemas import json_schema

    print(json.dumps(json_schema(name), indent=1))
