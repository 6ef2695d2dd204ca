"""The `stats` command."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from wamprobe_jax.cli.options import refuse_file_as_folder
from wamprobe_jax.cli.process import say
from wamprobe_jax.core import corrections
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.printable import printable

_TASKS = "Runs by tasks"


def _column(help: str) -> Any:
    return typer.Option(metavar="COLUMN", help=help)


def _of_tasks(help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel=_TASKS)


def _refuse(reason: str, **flags: Any) -> None:
    for name, value in flags.items():
        if value is not None and value is not False:
            raise InputError(f"--{name} {reason}")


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
        Literal["t", "percentile", "basic", "bca"] | None,
        typer.Option(
            "--interval",
            "--method",
            help="The kind of bootstrap interval: t by default, and percentile with --task.",
        ),
    ] = None,
    seed: Annotated[int, typer.Option(help="Seeds the resamples.")] = 0,
    wilcoxon: Annotated[bool, typer.Option("--wilcoxon", help="Test pairs by rank.")] = False,
    correction: Annotated[
        corrections.Correction | None,
        typer.Option(help="How q allows for many comparisons: benjamini-hochberg by default."),
    ] = None,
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
    task: Annotated[
        str | None,
        _of_tasks(
            "Each row is one run of this task. Gives the IQM, the optimality gap, performance "
            "profiles and the probability of improvement.",
            metavar="COLUMN",
        ),
    ] = None,
    run: Annotated[
        str | None, _of_tasks("The run or seed. One that repeats is refused.", metavar="COLUMN")
    ] = None,
    normalise: Annotated[
        str | None,
        _of_tasks(
            "A table of each task's low and high, which become 0 and 1, or 'range' for its "
            "worst and best run.",
            "--normalise",
            "--normalize",
            metavar="TABLE",
        ),
    ] = None,
    target: Annotated[
        float | None, _of_tasks("The score that closes the optimality gap: 1 by default.")
    ] = None,
    output: Annotated[
        Path | None, _of_tasks("A folder for the report and its plots.", metavar="DIR")
    ] = None,
    overwrite: Annotated[bool, _of_tasks("Replace another report there.", "--overwrite")] = False,
) -> None:
    """Confidence intervals and tests for any table of results."""
    from wamprobe_jax.comparing.table_statistics import Options, analyse_table
    from wamprobe_jax.comparing.task_scores import Columns
    from wamprobe_jax.comparing.task_statistics import analyse_tasks
    from wamprobe_jax.reporting.content import statistics, tasks
    from wamprobe_jax.reporting.formats import terminal

    method = interval or ("t" if task is None else "percentile")
    options = Options(
        confidence, bootstrap, method, seed, wilcoxon, detect, correction or corrections.DEFAULT
    )
    reading: dict[str, Any] = {"decimal": decimal, "encoding": encoding}
    if task is None:
        _refuse("needs --task.", run=run, normalise=normalise, target=target, output=output)
        of_groups, notes = analyse_table(
            table, value, by=by, pair=pair, cluster=cluster, options=options, **reading
        )
        shown = statistics.summary(of_groups, confidence, with_sizes=detect is not None)
    else:
        reason = "does not go with --task, which resamples each algorithm's runs by themselves."
        _refuse(reason, pair=pair, cluster=cluster, wilcoxon=wilcoxon, detect=detect)
        _refuse("does not go with --task, which gives no p-values.", correction=correction)
        refuse_file_as_folder(output, "stats")
        columns, target = Columns(value, task, by, run), 1.0 if target is None else target
        of_tasks, notes = analyse_tasks(
            table, columns, options, normalise=normalise, target=target, **reading
        )
        shown = tasks.summary(of_tasks)
    for note in notes:
        say(printable(note), err=True)
    if as_json:
        print(json.dumps(of_groups if task is None else of_tasks, indent=2, allow_nan=False))
    else:
        terminal.show(shown)
    if output is not None:
        from wamprobe_jax.reporting.files import write_task_statistics

        page = write_task_statistics(of_tasks, output, overwrite=overwrite)
        say(f"Report: {page}, with .json, .md, .csv, .tex and figures/ beside it", err=as_json)
