"""`wamprobe-jax study`"""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from wamprobe_jax.cli import options, process
from wamprobe_jax.cli.options import flag
from wamprobe_jax.core import exit_codes

_PANEL, _POLICIES = "The study's settings", "For policy-evaluation"
_ROUTING = "For policy-routing"
_CHECKPOINTS = "For checkpoints, with --model to load each"


@options.shared("seed", "bootstrap", "confidence", "overwrite")
def study(
    name: Annotated[str, typer.Argument(help="See `wamprobe-jax list studies`.")],
    output: Annotated[Path, typer.Option(help="The folder for its report.")],
    config: Annotated[
        Path | None, flag(_PANEL, "A YAML file with your hypothesis and the keys to change.")
    ] = None,
    model: Annotated[
        list[str] | None, flag(_PANEL, "Your model, in place of those it trains. Repeatable.")
    ] = None,
    benchmark: Annotated[str | None, flag(_PANEL, "A name or a YAML file.")] = None,
    hypothesis: Annotated[str | None, flag(_PANEL, "What you expect to find.")] = None,
    contexts: Annotated[int | None, flag(_PANEL, "Contexts for the offline metrics.")] = None,
    episodes: Annotated[int | None, flag(_PANEL, "Episodes in closed loop.")] = None,
    policy: Annotated[
        list[str] | None,
        flag(
            _POLICIES,
            "file.py:object. Give 3 or more. Default: graded experts. For checkpoints, "
            "the one that plays the environment.",
        ),
    ] = None,
    steps: Annotated[
        int | None, flag(_PANEL, "An episode's time limit. Default: an environment's own, or 30.")
    ] = None,
    camera: Annotated[
        str | None, flag(_POLICIES, "The policies take this camera's frame, and not the state.")
    ] = None,
    reward: Annotated[
        str | None, flag(_POLICIES, "file.py:function of (state, action, next_state).")
    ] = None,
    tracker: Annotated[
        str | None, flag(_POLICIES, "file.py:function that reads states from frames.")
    ] = None,
    checkpoints: Annotated[
        Path | None, flag(_CHECKPOINTS, "Their folder, or a pattern in quotes.")
    ] = None,
    outcomes: Annotated[
        Path | None, flag(_CHECKPOINTS, "A table with a row for each checkpoint or episode.")
    ] = None,
    by: Annotated[
        str | None, flag(_CHECKPOINTS, "Its column of names or steps. Default: checkpoint.")
    ] = None,
    value: Annotated[
        str | None, flag(_CHECKPOINTS, "Its column of outcomes. Default: return.")
    ] = None,
    pair: Annotated[
        str | None, flag(_CHECKPOINTS, "Its column of episodes that all checkpoints played.")
    ] = None,
    unmatched: Annotated[
        Literal["refuse", "skip"] | None,
        flag(_CHECKPOINTS, "What to do with a checkpoint or a row that has no match."),
    ] = None,
    decimal: Annotated[
        str | None, flag(_CHECKPOINTS, "'.' or ',', if the table's cells do not show which.")
    ] = None,
    encoding: Annotated[
        str | None, flag(_CHECKPOINTS, "For a table that is not Unicode, such as cp1252.")
    ] = None,
    scores_path: Annotated[
        Path | None, flag(_CHECKPOINTS, "A folder that keeps their scores for later studies.")
    ] = None,
    problem: Annotated[
        str | None,
        flag(_ROUTING, "pick-and-place, mjx-grasp, libero-soup-in-basket, or file.py:object."),
    ] = None,
    writer: Annotated[
        str | None, flag(_ROUTING, "A command that reads a request as JSON, and prints a block.")
    ] = None,
    blocks_path: Annotated[
        Path | None, flag(_ROUTING, "An earlier study's blocks.json, in place of a writer.")
    ] = None,
    run_blocks: Annotated[
        bool | None,
        flag(_ROUTING, "Run a writer's or stored blocks, which are code.", "--run-blocks"),
    ] = None,
    **shared: Any,
) -> None:
    """Run an experiment that tests the metrics, on our models or on yours."""
    flags = options.given(locals())
    from wamprobe_jax.reporting.content.study import terminal_summary
    from wamprobe_jax.reporting.files import write_study
    from wamprobe_jax.reporting.formats import terminal
    from wamprobe_jax.studies.run import run_study

    with process.progress_bar() as progress:
        result = run_study(**flags, progress=progress, write=write_study)
    terminal.show(terminal_summary(result), page=output / "report.html")
    if result.failure_count:
        raise typer.Exit(exit_codes.FAILED_CONTEXTS)
