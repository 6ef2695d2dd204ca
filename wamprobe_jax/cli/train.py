"""`wamprobe-jax train`"""

import shlex
from pathlib import Path
from typing import Annotated, Any

from wamprobe_jax.cli import process
from wamprobe_jax.cli.options import COLUMNS, flag, given
from wamprobe_jax.core.errors import InputError

_WHAT, _HOW, _OUTPUT = "What to train", "Optimisation", "Output"


def _options(pairs: list[str]) -> dict[str, Any]:
    options: dict[str, Any] = {}
    for pair in pairs:
        key, equals, value = (part.strip() for part in pair.partition("="))
        if not equals:
            raise InputError(f"--options takes KEY=VALUE, such as width=128, not {pair!r}.")
        options[key] = int(value) if value.removeprefix("-").isdecimal() else value
    return options


def train(
    benchmark: Annotated[
        str | None, flag(_WHAT, "A name, an environment such as gym:ID, a YAML file or a dataset.")
    ] = None,
    policy: Annotated[
        str | None, flag(_WHAT, "file.py:object that acts in an environment. Default: random.")
    ] = None,
    spread: Annotated[
        float | None, flag(_WHAT, "How far branches lie from the policy. Default: 0.3.")
    ] = None,
    columns: Annotated[list[str] | None, flag(_WHAT, COLUMNS)] = None,
    config: Annotated[
        Path | None, flag(_WHAT, "A YAML file of these settings. Flags override it.")
    ] = None,
    architecture: Annotated[
        str | None, flag(_WHAT, "mlp (the default), rssm, transformer, d3pm, maskgit or video.")
    ] = None,
    options: Annotated[
        list[str] | None,
        flag(_WHAT, "A setting of the architecture, such as unroll=1. Repeatable."),
    ] = None,
    hide_action: Annotated[
        bool | None,
        flag(_WHAT, "Train a negative control that never sees the action.", "--hide-action"),
    ] = None,
    steps: Annotated[int | None, flag(_HOW, "Gradient steps. Default: the architecture's.")] = None,
    max_seconds: Annotated[
        float | None,
        flag(_HOW, "Stop by then, compiling included. Without --steps, use all of that time."),
    ] = None,
    contexts: Annotated[int | None, flag(_WHAT, "Exactly this many training contexts.")] = None,
    max_contexts: Annotated[int | None, flag(_WHAT, "At most this many.")] = None,
    batch_size: Annotated[int | None, flag(_HOW, "Branches in a step, for each layout.")] = None,
    learning_rate: Annotated[float | None, flag(_HOW, "Adam's peak rate. Default: 0.005.")] = None,
    seed: Annotated[
        int | None, flag(_HOW, "Seeds the weights and the batches. Default: 0.")
    ] = None,
    name: Annotated[
        str | None, flag(_OUTPUT, "Its name in results. Default: the architecture.")
    ] = None,
    output: Annotated[
        Path | None, flag(_OUTPUT, "The checkpoint folder, which `run --model` takes.")
    ] = None,
    overwrite: Annotated[
        bool | None, flag(_OUTPUT, "Delete the training there and start anew.", "--overwrite")
    ] = None,
) -> None:
    """Train a reference world model on a benchmark's training split. Run it again to resume."""
    flags = given(locals(), "config") | {"options": _options(options or [])}
    from wamprobe_jax import training
    from wamprobe_jax.catalog.benchmarks import BENCHMARKS, ENVIRONMENTS
    from wamprobe_jax.training.config import resolve_training

    settings, source = resolve_training(config, **flags)
    if settings.output is None:
        raise InputError("Name the checkpoint's folder with --output, or `output` in the config.")
    with process.progress_bar() as progress:
        model = training.train(config=config, **flags, progress=progress)
    process.say(f"{model.capabilities.name}: {model.capabilities.description}")
    # A dataset or a file may select the training split, which `run` must not be pointed at.
    is_named = source.source in BENCHMARKS or source.source.partition(":")[0] in ENVIRONMENTS
    held_out = (
        settings.benchmark if is_named and settings.benchmark == source.source else "BENCHMARK"
    )
    words = ["wamprobe-jax", "run", "--benchmark", str(held_out), "--model", str(settings.output)]
    words += ["--policy", source.policy] if source.policy else []
    words += [word for pair in columns or () for word in ("--columns", pair)]
    process.say(f"Evaluate it with: {shlex.join(words)}")
