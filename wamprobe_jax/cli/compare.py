"""`wamprobe-jax compare`"""

from pathlib import Path
from typing import Annotated

import typer

from wamprobe_jax.cli.options import AsJson, flag, given, refuse_file_as_folder
from wamprobe_jax.cli.process import say
from wamprobe_jax.core import corrections, exit_codes
from wamprobe_jax.core.errors import InputError

_SIDE = (
    "A folder of `run`, `score` or `mpc`, or saved predictions. For several training seeds: "
    "a,b,c or a quoted pattern or a folder of folders."
)
_WHAT, _TESTS, _GATE, _OUTPUT = "What to compare", "Statistics", "A gate for CI", "Output"


def _margins(items: list[str]) -> dict[str, float]:
    """Parse the `--margin` flags.

    A bare number is for every metric that has no margin of its own.
    """
    margins = {"*": 0.0}
    for item in items:
        name, _, value = item.rpartition("=")
        try:
            margins[name.strip() or "*"] = float(value)
        except ValueError:
            raise InputError(f"--margin takes a number or METRIC=number, not {item!r}.") from None
    return margins


def compare(
    run_a: Annotated[str, typer.Argument(help=_SIDE, show_default=False)],
    run_b: Annotated[str, typer.Argument(help="Likewise. It is judged against RUN_A.")],
    model_a: Annotated[
        str | None, flag(_WHAT, "Default: by name, or the only non-baseline.")
    ] = None,
    model_b: Annotated[str | None, flag(_WHAT, "Likewise, in RUN_B.")] = None,
    metrics: Annotated[
        list[str] | None, flag(_WHAT, "Names with commas, or patterns. Default: every ranked one.")
    ] = None,
    paired: Annotated[bool, flag(_TESTS, "It always is.", "--paired")] = True,
    bootstrap: Annotated[int | None, flag(_TESTS, "Resamples. Default: 2000.")] = None,
    seed: Annotated[int | None, flag(_TESTS, "Seeds the resamples. Default: RUN_A's.")] = None,
    confidence: Annotated[float | None, flag(_TESTS, "Of the intervals. Default: RUN_A's.")] = None,
    correction: Annotated[
        corrections.Correction,
        flag(_TESTS, "How q allows for the number of comparisons."),
    ] = corrections.DEFAULT,
    fail_on_regression: Annotated[
        bool, flag(_GATE, "Exit with 1 if b is worse, or fails more often.", "--fail-on-regression")
    ] = False,
    margin: Annotated[
        list[str] | None,
        flag(_GATE, "How much worse is allowed: 0.01, or cda=0.02. Repeatable. Default: 0."),
    ] = None,
    output: Annotated[
        Path | None, flag(_OUTPUT, "A folder for the JSON, HTML, Markdown, CSV and LaTeX.")
    ] = None,
    overwrite: Annotated[
        bool, flag(_OUTPUT, "Replace another comparison there.", "--overwrite")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Paired differences between two runs or sets of predictions: RUN_B minus RUN_A."""
    flags = given(locals(), "paired", "fail_on_regression", "output", "overwrite", "as_json")
    flags["margin"] = _margins(margin or [])
    refuse_file_as_folder(output, "comparison")
    from wamprobe_jax.comparing import run_comparison
    from wamprobe_jax.reporting import files
    from wamprobe_jax.reporting.content.comparison import terminal_summary
    from wamprobe_jax.reporting.formats import terminal

    comparison = run_comparison.compare(flags.pop("run_a"), flags.pop("run_b"), **flags)
    ranked = [row for row in comparison.comparisons if row["better"]]
    if fail_on_regression and not ranked and not comparison.regressions:
        raise InputError("None of these metrics ranks models, so none can regress. Choose others.")
    page = output and files.write_comparison(comparison, output, overwrite=overwrite)
    if as_json:
        print(files.json_text(comparison.document), end="")
    else:
        terminal.show(terminal_summary(comparison.document))
    if page:
        say(f"Report: {page}, with .json, .md, .csv and .tex beside it", err=as_json)
    if fail_on_regression:
        for fault in comparison.regressions:
            say(f"Regression: {fault['message']}", err=as_json)
        if comparison.regressions:
            raise typer.Exit(exit_codes.FAULT)
        say("No regression was shown.", err=as_json)
