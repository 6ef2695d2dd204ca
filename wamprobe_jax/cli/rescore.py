"""`wamprobe-jax rescore`"""

from pathlib import Path
from typing import Annotated

import typer

from wamprobe_jax.cli.options import AsJson, flag, given
from wamprobe_jax.cli.process import say
from wamprobe_jax.core.errors import InputError

_JUDGING, _OUTPUT, _TABLES = "Criteria and analysis", "Output", "For a table of episodes"


def _roles(items: list[str]) -> dict[str, str]:
    pairs = [item.partition("=") for item in items]
    for role, _, column in pairs:
        if not column.strip():
            raise InputError(f"--column takes ROLE=NAME, such as episode=seed, not {role!r}.")
    return {role.strip(): column.strip() for role, _, column in pairs}


def rescore(
    sources: Annotated[
        list[Path],
        typer.Argument(help="Folders of `mpc` runs, LeRobot datasets, or tables of episodes."),
    ],
    criteria: Annotated[
        list[Path] | None, flag(_JUDGING, "A YAML file of criteria. Repeatable.")
    ] = None,
    scale: Annotated[
        list[float] | None,
        flag(_JUDGING, "Add a criterion with tolerances this many times as loose. Repeatable."),
    ] = None,
    factor: Annotated[
        list[str] | None,
        flag(
            _JUDGING,
            "criterion, model, task or a column. Give two for main effects and interaction.",
        ),
    ] = None,
    task: Annotated[list[str] | None, flag(_JUDGING, "Only this task. Repeatable.")] = None,
    near: Annotated[
        float, flag(_JUDGING, "A failure is near if this scale would pass it. Default: 1.25.")
    ] = 1.25,
    confidence: Annotated[float, flag(_JUDGING, "Of the intervals. Default: 0.95.")] = 0.95,
    output: Annotated[
        Path | None,
        flag(_OUTPUT, "A folder for the report with its plots, and each episode's outcome."),
    ] = None,
    overwrite: Annotated[
        bool, flag(_OUTPUT, "Replace another rescoring there.", "--overwrite")
    ] = False,
    as_json: AsJson = False,
    column: Annotated[
        list[str] | None,
        flag(
            _TABLES,
            "The column of episode, step, model, task or success, or LeRobot's state. Repeatable.",
            metavar="ROLE=NAME",
        ),
    ] = None,
    by: Annotated[
        list[str] | None,
        flag(_TABLES, "A column of conditions to keep apart, such as wording."),
    ] = None,
    decimal: Annotated[
        str | None, flag(_TABLES, "'.' or ',', if the cells do not show which.")
    ] = None,
    encoding: Annotated[
        str | None, flag(_TABLES, "For text that is not Unicode, such as cp1252.")
    ] = None,
) -> None:
    """Judge stored episodes under other success criteria, with no new inference."""
    flags = given(locals(), "output", "overwrite", "as_json")
    flags["column"] = _roles(column or [])
    from wamprobe_jax.reporting import files
    from wamprobe_jax.reporting.content.rescoring import terminal_summary
    from wamprobe_jax.reporting.formats import terminal
    from wamprobe_jax.rescoring import run

    rescored = run.rescore(**{name: value for name, value in flags.items() if value is not None})
    page = output and files.write_rescoring(rescored, output, overwrite=overwrite)
    if as_json:
        print(files.json_text(rescored.document), end="")
    else:
        terminal.show(terminal_summary(rescored.document))
    for note in rescored.document["notes"]:
        say(f"Note: {note}", err=True)
    for warning in rescored.document["warnings"]:
        say(f"Warning: {warning}", err=True)
    if page:
        say(f"Report: {page}", err=as_json)
    elif not as_json:
        say("Add --output DIR for the plots, and each episode's outcome.", err=True)
