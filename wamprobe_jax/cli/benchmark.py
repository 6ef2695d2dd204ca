"""The `benchmark` commands."""

import functools
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from wamprobe_jax.cli import options
from wamprobe_jax.cli.process import progress_bar, say
from wamprobe_jax.core import exit_codes
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.reporting.text import counted, printable

app = typer.Typer(help="Write a benchmark as a dataset, or check one.", no_args_is_help=True)
_SHARED = tuple(options.SUITE.keys() - {"contexts", "max_contexts", "split"})
_Frames = Literal["none", "images", "video"]


@app.command()
@options.shared(*_SHARED)
def build(
    output: Annotated[Path, typer.Option(help="The folder to write.")],
    benchmark: Annotated[
        str | None, typer.Option(help="A name, gym:ID, a YAML file, a dataset, or file.py:World.")
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A benchmark's YAML file.")] = None,
    contexts: Annotated[int | None, typer.Option(help="Over all splits. Default: 1000.")] = None,
    split: Annotated[
        list[str] | None, typer.Option(help="Such as train,test or train,all. Default: test.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Seeds the contexts. Default: 0.")] = None,
    frames: Annotated[_Frames, typer.Option(help="Store cameras as PNG or MP4.")] = "none",
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace another dataset in the folder.")
    ] = False,
    **shared: Any,
) -> None:
    """Write a benchmark as a LeRobot v3 dataset. The same command resumes a stopped build."""
    if (benchmark is None) == (config is None):
        raise InputError("Give either --benchmark or --config.")

    from wamprobe_jax.datasets import write_dataset
    from wamprobe_jax.evaluation.benchmarks import load_benchmark
    from wamprobe_jax.runtime.config import resolve

    if config is not None and config.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"--config takes a file whose name ends in .yaml or .yml, not {config}.")
    selection = {"contexts": contexts, "split": split, "seed": seed, **shared}
    source = load_benchmark(resolve(benchmark=benchmark or config, **selection).benchmark[0])
    with progress_bar() as progress:
        written = []

        def advance(done: int, total: int) -> None:
            written.append(done)
            progress(f"{done:,} of {total:,} contexts", done, total)

        manifest = write_dataset(
            source, output, frames=frames, overwrite=overwrite, progress=advance
        )
    if not written:
        say("Every context was already written. --overwrite writes them again.", err=True)
    size = sum(file.bytes for file in manifest.files.values())
    say(
        f"{output}: {manifest.contexts:,} contexts, {manifest.branches} branches, "
        f"{manifest.horizon} steps, {size / 1e6:,.2f} MB"
    )
    stored = ", ".join(manifest.cameras) or "none"
    if source.info.cameras and not manifest.cameras:
        stored += " (--frames stores them)"
    say(f"Splits: {', '.join(source.info.splits)}. Cameras: {stored}.")


@app.command()
def record(
    game: Annotated[str, typer.Argument(help="An arcade game, such as pong.")],
    output: Annotated[Path, typer.Option(help="The folder to write.")],
    episodes: Annotated[int, typer.Option(help="For train.")] = 512,
    held_out: Annotated[
        int | None, typer.Option(help="For each of val and test. Default: half as many.")
    ] = None,
    scenario_episodes: Annotated[int, typer.Option(help="For each scenario probe.")] = 32,
    randomness: Annotated[
        float, typer.Option(help="The chance that a random button replaces the player's.")
    ] = 0.3,
    seed: Annotated[int, typer.Option(help="Seeds the episodes.")] = 0,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace the episodes in the folder.")
    ] = False,
) -> None:
    """Write a game's episodes as Parquet files in AutoWorldModel-Bench's layout."""
    settings = options.given(locals(), "game", "output")
    from wamprobe_jax.datasets.arcade.files import held_splits
    from wamprobe_jax.datasets.arcade.writer import write_game

    with progress_bar() as progress:
        write_game(game, output, **settings, progress=functools.partial(progress, "Playing"))
    size = sum(path.stat().st_size for path in output.iterdir())
    say(f"{output}: {', '.join(held_splits(output))}, {size / 1e6:,.2f} MB")


@app.command()
@options.shared(*_SHARED)
def validate(
    benchmark: Annotated[
        str, typer.Argument(help="A dataset, a WAMProbe export, gym:ID, or any other benchmark.")
    ],
    contexts: Annotated[
        int | None, typer.Option(help="To generate, if it is not stored. Default: at most 100.")
    ] = None,
    **shared: Any,
) -> None:
    """List a benchmark's faults, and warn of what weakens it. Exits with 1 on a fault."""
    from wamprobe_jax.checks.validation import validate_benchmark

    findings = validate_benchmark(benchmark, contexts=contexts, **shared)
    labelled = {"ok": findings.passed, "not checked": findings.unchecked, "note": findings.notes}
    labelled |= {"warning": findings.warnings, "FAULT": findings.faults}
    for label, lines in labelled.items():
        for line in lines:
            say(f"{label}: {printable(line)}")
    tally = counted(len(findings.faults), "fault") if findings.faults else "No faults"
    warned = f", {counted(len(findings.warnings), 'warning')}" if findings.warnings else ""
    say(f"{tally}{warned}.")
    if findings.faults:
        raise typer.Exit(exit_codes.FAULT)
