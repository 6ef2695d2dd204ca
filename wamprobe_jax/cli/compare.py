"""`wamprobe-jax compare`"""

from pathlib import Path
from typing import Annotated, Any

import typer

from wamprobe_jax.core.errors import InputError

GATE_FAILED = 1
_SIDE = "A run folder. For several training seeds: a,b,c or a quoted pattern or a folder of runs."


def _option(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, show_default=False)


def _margins(given: list[str]) -> dict[str, float]:
    """A bare number is for every metric that has no margin of its own."""
    margins = {"*": 0.0}
    for item in given:
        name, _, value = item.rpartition("=")
        try:
            margins[name.strip() or "*"] = float(value)
        except ValueError:
            raise InputError(f"--margin takes a number or METRIC=number, not {item!r}.") from None
    return margins


def compare(
    run_a: Annotated[str, typer.Argument(help=_SIDE, show_default=False)],
    run_b: Annotated[str, typer.Argument(help="Likewise. It is judged against RUN_A.")],
    paired: Annotated[bool, _option("Pair by context, as is always done.", "--paired")] = True,
    model_a: Annotated[str | None, _option("Default: by name, or the only non-baseline.")] = None,
    model_b: Annotated[str | None, _option("Likewise, in RUN_B.")] = None,
    metrics: Annotated[
        list[str] | None, _option("Names with commas, or patterns. Default: every ranked metric.")
    ] = None,
    bootstrap: Annotated[int | None, _option("Resamples. Default: 2000.")] = None,
    seed: Annotated[int | None, _option("Seeds the resamples. Default: RUN_A's.")] = None,
    confidence: Annotated[float | None, _option("Of the intervals. Default: RUN_A's.")] = None,
    fail_on_regression: Annotated[
        bool, _option("Exit with 1 if b is worse, or fails more often.", "--fail-on-regression")
    ] = False,
    margin: Annotated[
        list[str] | None,
        _option("How much worse is allowed: 0.01, or cda=0.02. Repeatable. Default: 0."),
    ] = None,
    output: Annotated[Path | None, _option("A folder for the JSON, HTML and tables.")] = None,
    overwrite: Annotated[bool, _option("Replace another comparison there.", "--overwrite")] = False,
    as_json: Annotated[bool, _option("Print JSON instead of tables.", "--json")] = False,
) -> None:
    """Paired differences between two runs: RUN_B minus RUN_A, context by context."""
    margins = _margins(margin or [])
    from wamprobe_jax.evaluation import run_comparison
    from wamprobe_jax.reporting import files, terminal
    from wamprobe_jax.reporting.text import printable

    comparison = run_comparison.compare(
        run_a,
        run_b,
        model_a=model_a,
        model_b=model_b,
        metrics=metrics,
        margin=margins,
        bootstrap=bootstrap,
        seed=seed,
        confidence=confidence,
    )
    ranked = [row for row in comparison.comparisons if row["better"]]
    if fail_on_regression and not ranked and not comparison.regressions:
        raise InputError("None of these metrics ranks models, so none can regress. Choose others.")
    page = output and files.write_comparison(comparison, output, overwrite=overwrite)
    if as_json:
        typer.echo(files.comparison_json(comparison), nl=False)
    else:
        terminal.print_comparison(comparison)
    if page:
        typer.echo(f"Report: {page}", err=as_json)
    if fail_on_regression:
        for fault in comparison.regressions:
            typer.echo(f"Regression: {printable(fault['message'])}", err=as_json)
        if comparison.regressions:
            raise typer.Exit(GATE_FAILED)
        typer.echo("No regression was shown.", err=as_json)
