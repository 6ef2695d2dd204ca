"""`wamprobe-jax list` and `wamprobe-jax schema`"""

import json
from typing import Annotated, Literal, get_args

import typer

Kind = Literal["models", "benchmarks", "metrics", "studies"]


def _yes(is_true: bool) -> str:
    return "yes" if is_true else ""


def list_names(
    kind: Annotated[Kind | None, typer.Argument(help="Default: all of them.")] = None,
) -> None:
    """List the models, benchmarks, metrics or studies that have names."""
    from wamprobe_jax.catalog.benchmarks import BENCHMARKS, ENVIRONMENTS
    from wamprobe_jax.catalog.metrics import METRICS
    from wamprobe_jax.catalog.models import CHECKPOINTS, MODELS
    from wamprobe_jax.catalog.studies import STUDIES
    from wamprobe_jax.reporting.document import Document, Table
    from wamprobe_jax.reporting.formats import terminal

    tables = []
    for shown in [kind] if kind else get_args(Kind):
        if shown == "metrics":
            header = ["Metrics", "Default", "Better", "What it is"]
            rows = [
                [m.name, _yes(m.selection == "default"), m.better or "", m.meaning.replace("`", "")]
                for m in METRICS
            ]
        else:
            header = [shown.capitalize(), "Default", "What it is"]
            entries = {"models": MODELS, "benchmarks": BENCHMARKS}.get(shown, STUDIES)
            rows = [[entry.name, _yes(entry.default), entry.summary] for entry in entries]
            prefixed = {"models": CHECKPOINTS, "benchmarks": ENVIRONMENTS}.get(shown, {})
            rows += ([entry.name, "", entry.summary] for entry in prefixed.values())
        tables.append(Table("", header, rows, labels=len(header)))
    terminal.show(Document(tables))


def schema(
    name: Annotated[str, typer.Argument(help="capabilities, interventions or results.")],
) -> None:
    """Print the JSON Schema of a stored format."""
    from wamprobe_jax.storage.schemas import json_schema

    print(json.dumps(json_schema(name), indent=1))
