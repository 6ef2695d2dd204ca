"""`wamprobe-jax report`"""

from pathlib import Path
from typing import Annotated

import typer

from wamprobe_jax.cli.process import say


def report(
    run: Annotated[Path, typer.Argument(help="A run folder.", show_default=False)],
    formats: Annotated[
        list[str] | None,
        typer.Option(
            "--format", help="html, markdown, csv, latex or card. Repeatable. Default: all."
        ),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(help="A folder, or a file for one format. Default: the run folder."),
    ] = None,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace other files at --output.")
    ] = False,
) -> None:
    """Write a stored run's HTML report, its Markdown, CSV and LaTeX tables, and a model card."""
    from wamprobe_jax.reporting.files import write_reports
    from wamprobe_jax.reporting.glossary import PARTIAL
    from wamprobe_jax.runtime.result import Result

    result = Result.load(run)
    names = [name.strip().lower() for given in formats or () for name in given.split(",")]
    for path in write_reports(result, output or result.folder or run, names, overwrite=overwrite):
        say(path)
    if result.summary["partial"]:
        say(PARTIAL, err=True)
