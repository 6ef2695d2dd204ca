"""The `benchmark` commands."""

import enum
from pathlib import Path
from typing import Annotated

import typer

from wamprobe_jax.core import exit_codes
from wamprobe_jax.core.errors import InputError

app = typer.Typer(help="Write a benchmark as a dataset, or check one.", no_args_is_help=True)
_Backend = Annotated[
    str | None, typer.Option(help="For MuJoCo: c, mjx or warp. Default: by device.")
]


class Frames(enum.Enum):
    NONE = "none"
    IMAGES = "images"
    VIDEO = "video"


@app.command()
def build(
    output: Annotated[Path, typer.Option(help="The folder to write.")],
    benchmark: Annotated[
        str | None, typer.Option(help="A name, a YAML file, a dataset, or file.py:World.")
    ] = None,
    config: Annotated[Path | None, typer.Option(help="A benchmark's YAML file.")] = None,
    contexts: Annotated[int | None, typer.Option(help="Over all splits. Default: 1000.")] = None,
    branches: Annotated[int | None, typer.Option(help="Of each context. Default: 8.")] = None,
    horizon: Annotated[int | None, typer.Option(help="Steps of each branch. Default: 12.")] = None,
    split: Annotated[
        list[str] | None, typer.Option(help="Such as train,test or train,all. Default: test.")
    ] = None,
    families: Annotated[
        list[str] | None, typer.Option(help="Only branches of these action families.")
    ] = None,
    seed: Annotated[int | None, typer.Option(help="Seeds the contexts. Default: 0.")] = None,
    backend: _Backend = None,
    frames: Annotated[Frames, typer.Option(help="Store cameras as PNG or MP4.")] = Frames.NONE,
    overwrite: Annotated[
        bool, typer.Option("--overwrite", help="Replace another dataset in the folder.")
    ] = False,
) -> None:
    """Write a benchmark as a LeRobot v3 dataset. The same command resumes a stopped build."""
    if (benchmark is None) == (config is None):
        raise InputError("Give either --benchmark or --config.")

    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from wamprobe_jax.datasets import write_dataset
    from wamprobe_jax.evaluation.benchmarks import load_benchmark
    from wamprobe_jax.runtime.config import resolve

    if config is not None and config.suffix.lower() not in (".yaml", ".yml"):
        raise InputError(f"--config takes a file whose name ends in .yaml or .yml, not {config}.")
    sizes = {"contexts": contexts, "branches": branches, "horizon": horizon}
    settings = resolve(
        None,
        benchmark=benchmark or config,
        split=split or None,
        families=families or None,
        seed=seed,
        backend=backend,
        **sizes,
    )
    source = load_benchmark(settings.benchmark[0])
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task, tenths = bar.add_task("Contexts", total=source.info.contexts), set()

        def advance(done: int, total: int) -> None:
            bar.update(task, completed=done)
            if not console.is_terminal and 10 * done // total not in tenths:
                typer.echo(f"{done:,} of {total:,} contexts", err=True)
            tenths.add(10 * done // total)

        manifest = write_dataset(
            source, output, frames=frames.value, overwrite=overwrite, progress=advance
        )
    if not tenths:
        typer.echo("Every context was already written. --overwrite writes them again.", err=True)
    size = sum(file.bytes for file in manifest.files.values())
    typer.echo(
        f"{output}: {manifest.contexts:,} contexts, {manifest.branches} branches, "
        f"{manifest.horizon} steps, {size / 1e6:,.2f} MB"
    )
    stored = ", ".join(manifest.cameras) or "none"
    if source.info.cameras and not manifest.cameras:
        stored += " (--frames stores them)"
    typer.echo(f"Splits: {', '.join(source.info.splits)}. Cameras: {stored}.")


@app.command()
def validate(
    benchmark: Annotated[
        str, typer.Argument(help="A dataset folder, a WAMProbe export, or any other benchmark.")
    ],
    contexts: Annotated[
        int | None, typer.Option(help="To generate, if it is not stored. Default: at most 100.")
    ] = None,
    backend: _Backend = None,
) -> None:
    """List every fault of a benchmark. Exits with 1 if there is one."""
    from wamprobe_jax.checks.validation import validate_benchmark

    findings = validate_benchmark(benchmark, contexts=contexts, backend=backend)
    for label, lines in (
        ("ok", findings.passed),
        ("note", findings.notes),
        ("FAULT", findings.faults),
    ):
        for line in lines:
            # repr spells out any terminal control codes in a dataset's text.
            typer.echo(f"{label}: {line if line.isprintable() else repr(line)}")
    count = len(findings.faults)
    typer.echo(f"{count} fault{'s' * (count > 1)}." if count else "No faults.")
    if count:
        raise typer.Exit(exit_codes.FAULT)
