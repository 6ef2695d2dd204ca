"""`wamprobe-jax rescore`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from wamprobe_jax.core.errors import InputError

_TABLES = "For a table of episodes"


def _option(text: str, *names: str, panel: str | None = None, **settings: Any) -> Any:
    return typer.Option(*names, help=text, show_default=False, rich_help_panel=panel, **settings)


def _roles(given: list[str]) -> dict[str, str]:
    pairs = [item.partition("=") for item in given]
    for role, _, column in pairs:
        if not column.strip():
            raise InputError(f"--column takes ROLE=NAME, such as episode=seed, not {role!r}.")
    return {role.strip(): column.strip() for role, _, column in pairs}


def rescore(
    sources: Annotated[
        list[Path],
        typer.Argument(help="Folders of `mpc` runs, or CSV, JSONL or Parquet tables of episodes."),
    ],
    criteria: Annotated[list[Path] | None, _option("A YAML file of criteria. Repeatable.")] = None,
    scale: Annotated[
        list[float] | None,
        _option("Add a criterion with tolerances this many times as loose. Repeatable."),
    ] = None,
    factor: Annotated[
        list[str] | None,
        _option("criterion, model, task or a column. Give two for main effects and interaction."),
    ] = None,
    task: Annotated[list[str] | None, _option("Only this task. Repeatable.")] = None,
    near: Annotated[
        float, _option("A failure is near if this scale would pass it. Default: 1.25.")
    ] = 1.25,
    confidence: Annotated[float, _option("Of the intervals. Default: 0.95.")] = 0.95,
    output: Annotated[
        Path | None, _option("A folder for the report with its plots, and each episode's outcome.")
    ] = None,
    overwrite: Annotated[bool, _option("Replace another rescoring there.", "--overwrite")] = False,
    as_json: Annotated[bool, _option("Print JSON instead of tables.", "--json")] = False,
    column: Annotated[
        list[str] | None,
        _option(
            "The column of episode, step, model, task or success. Repeatable.",
            panel=_TABLES,
            metavar="ROLE=NAME",
        ),
    ] = None,
    by: Annotated[
        list[str] | None,
        _option("A column of conditions to keep apart, such as wording.", panel=_TABLES),
    ] = None,
    decimal: Annotated[
        str | None, _option("'.' or ',', if the cells do not show which.", panel=_TABLES)
    ] = None,
    encoding: Annotated[
        str | None, _option("For text that is not Unicode, such as cp1252.", panel=_TABLES)
    ] = None,
) -> None:
    """Judge stored episodes under other success criteria, with no new inference."""
    roles = _roles(column or [])
    from wamprobe_jax.reporting import rescoring_outputs
    from wamprobe_jax.reporting.text import printable
    from wamprobe_jax.rescoring import run
    from wamprobe_jax.rescoring.table_rollouts import TableOptions

    rescored = run.rescore(
        sources,
        criteria or (),
        scales=scale or (),
        factors=factor or (),
        tasks=task or (),
        near=near,
        confidence=confidence,
        table=TableOptions(roles, by or (), decimal, encoding),
    )
    page = output and rescoring_outputs.write_rescoring(rescored, output, overwrite=overwrite)
    if as_json:
        typer.echo(rescoring_outputs.rescoring_json(rescored.document), nl=False)
    else:
        rescoring_outputs.print_rescoring(rescored.document)
    for kind, key in (("Note", "notes"), ("Warning", "warnings")):
        for said in rescored.document[key]:
            typer.echo(f"{kind}: {printable(said)}", err=True)
    if page:
        typer.echo(f"Report: {page}", err=as_json)
    elif not as_json:
        typer.echo("Add --output DIR for the plots, and each episode's outcome.", err=True)
