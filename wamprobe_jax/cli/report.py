"""`wamprobe-jax report`"""

import os
from pathlib import Path
from typing import Annotated

import typer

from wamprobe_jax.cli.process import say


def report(
    run: Annotated[
        list[Path],
        typer.Argument(
            help="A run folder. Or several, a folder of them or a pattern, to plot by step.",
            show_default=False,
        ),
    ],
    formats: Annotated[
        list[str] | None,
        typer.Option(
            "--format", help="html, markdown, csv, latex or card. Repeatable. Default: all."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(help="A folder, or a file for one format. Default: where the runs are."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace other files at --output.")
    ] = False,
) -> None:
    """Write a stored run's page, tables and model card, or plot checkpoints against their step."""
    from wamprobe_jax.comparing.checkpoints import load_checkpoints
    from wamprobe_jax.reporting.files import write_checkpoints, write_reports
    from wamprobe_jax.reporting.glossary import PARTIAL
    from wamprobe_jax.runtime.result import Result
    from wamprobe_jax.storage.run_folder import METADATA

    names = [name.strip().lower() for given in formats or () for name in given.split(",")]
    first = run[0]
    # Unlike Path.exists, this takes a list of folders that is too long a name.
    if len(run) > 1 or not (first.name == "summary.json" or os.path.exists(first / METADATA)):  # noqa: PTH110
        checkpoints = load_checkpoints(run)
        for path in write_checkpoints(
            checkpoints, output or checkpoints.folder, names, overwrite=overwrite
        ):
            say(path)
        for warning in checkpoints.warnings:
            say(f"Warning: {warning}", err=True)
        return
    result = Result.load(first)
    for path in write_reports(result, output or result.folder or first, names, overwrite=overwrite):
        say(path)
    if result.summary["partial"]:
        say(PARTIAL, err=True)
