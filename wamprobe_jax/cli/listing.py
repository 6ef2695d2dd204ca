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


def _yes(is_true: bool) -> str:
    return "yes" if is_true else ""


def list_names(
    kind: Annotated[Kind | None, typer.Argument(help="Default: all of them.")] = None,
) -> None:
    """List the models, benchmarks, metrics or studies that have names."""
    from wamprobe_jax.reporting.document import Document, Table
    from wamprobe_jax.reporting.formats import terminal

    tables = []
    for shown in [kind] if kind else Kind:
        if shown is Kind.METRICS:
            header = ["Metrics", "Default", "Better", "What it is"]
            rows = [
                [m.name, _yes(m.selection == "default"), m.better or "", m.meaning.replace("`", "")]
                for m in METRICS
            ]
        else:
            header = [shown.capitalize(), "Default", "What it is"]
            entries = {Kind.MODELS: MODELS, Kind.BENCHMARKS: BENCHMARKS}.get(shown, STUDIES)
            rows = [[entry.name, _yes(entry.default), entry.summary] for entry in entries]
        tables.append(Table("", header, rows, labels=len(header)))
    terminal.show(Document(tables))


def schema(
    name: Annotated[str, typer.Argument(help="capabilities, interventions or results.")],
) -> None:
    """Print the JSON Schema of a stored format."""
    from wamprobe_jax.storage.schemas import json_schema

    print(json.dumps(json_schema(name), indent=1))
