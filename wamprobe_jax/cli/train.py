"""`wamprobe-jax train`"""

import shlex
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import typer

from wamprobe_jax.catalog.benchmarks import BENCHMARKS
from wamprobe_jax.cli import process
from wamprobe_jax.core.errors import InputError


def _flag(text: str, *names: str) -> Any:
    return typer.Option(*names, help=text, show_default=False)


class _Lines:
    """Progress for a log: a line for each tenth of each stage."""

    last = (0, 0)

    def __call__(self, stage: str, done: int, total: int) -> None:
        if (now := (total, 10 * done // total)) != self.last:
            self.last = now
            print(f"{stage}: {done:,} of {total:,}", file=sys.stderr)


def _options(pairs: list[str]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for pair in pairs:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise InputError(f"--option takes KEY=VALUE, such as width=128, not {pair!r}.")
        options[key] = int(value) if value.removeprefix("-").isdecimal() else value
    return options


def train(
    output: Annotated[Path, _flag("The checkpoint folder, which `run --model` takes.")],
    benchmark: Annotated[str | None, _flag("A name, a YAML file or a dataset.")] = None,
    config: Annotated[
        Path | None, _flag("A YAML file of these settings. Flags override it.")
    ] = None,
    architecture: Annotated[
        str | None, _flag("mlp (the default), rssm, transformer, d3pm, maskgit or video.")
    ] = None,
    option: Annotated[
        list[str] | None, _flag("A setting of the architecture, such as unroll=1. Repeatable.")
    ] = None,
    hide_action: Annotated[
        bool | None, _flag("Train a negative control that never sees the action.", "--hide-action")
    ] = None,
    steps: Annotated[int | None, _flag("Gradient steps. Default: the architecture's.")] = None,
    contexts: Annotated[int | None, _flag("At most this many training contexts.")] = None,
    batch_size: Annotated[int | None, _flag("Branches in a step, for each layout.")] = None,
    learning_rate: Annotated[float | None, _flag("Adam's peak rate. Default: 0.005.")] = None,
    seed: Annotated[int | None, _flag("Seeds the weights and the batches. Default: 0.")] = None,
    name: Annotated[str | None, _flag("Its name in results. Default: the architecture.")] = None,
    overwrite: Annotated[
        bool | None, _flag("Replace another training there.", "--overwrite")
    ] = None,
) -> None:
    """Train a reference world model on a benchmark's training split. Run it again to resume."""
    flags = {key: value for key, value in locals().items() if key != "option"}
    options = _options(option or [])
    from wamprobe_jax import training

    with process.progress_bar() if sys.stderr.isatty() else nullcontext(_Lines()) as progress:
        model = training.train(**flags, options=options, progress=progress)
    print(f"{model.capabilities.name}: {model.capabilities.description}")
    # A dataset or a file may select the training split, which `run` must not be pointed at.
    held_out = benchmark if benchmark in BENCHMARKS else "BENCHMARK"
    words = ["wamprobe-jax", "run", "--benchmark", str(held_out), "--model", str(output)]
    print(f"Evaluate it with: {shlex.join(words)}")
