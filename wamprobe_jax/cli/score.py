"""`wamprobe-jax score`"""

import functools
from pathlib import Path
from typing import Annotated

import typer

from wamprobe_jax.cli import options, process
from wamprobe_jax.core.errors import InputError


def score(
    predictions: Annotated[
        list[Path],
        typer.Option(
            help="A run's predictions/ folder, an .npz, or a folder of .npz files.",
            metavar="<path>",
        ),
    ],
    benchmark: Annotated[
        str | None, typer.Option(help="The benchmark that holds the truth, if the .npz does not.")
    ] = None,
    name: Annotated[str | None, typer.Option(help="The model's name. Default: the file's.")] = None,
    future: Annotated[
        str | None, typer.Option(help="states, pixels or latents. Default: by the arrays' shape.")
    ] = None,
    contexts: options.Contexts = None,
    max_contexts: options.MaxContexts = None,
    branches: options.Branches = None,
    horizon: options.Horizon = None,
    split: options.Splits = None,
    families: options.Families = None,
    backend: options.Backend = None,
    metrics: options.Metrics = None,
    primary: options.Primary = None,
    seed: options.Seed = None,
    bootstrap: options.Bootstrap = None,
    confidence: options.Confidence = None,
    interval: options.Interval = None,
    permutations: options.Permutations = None,
    tracker: options.Tracker = None,
    reward: options.Reward = None,
    features: options.Features = None,
    extractor: options.Extractor = None,
    ranking: options.Ranking = None,
    output: options.Output = None,
    overwrite: options.Overwrite = None,
    batch_size: options.BatchSize = None,
    save_branches: options.SaveBranches = None,
) -> None:
    """Score saved predictions, with no model and no simulator."""
    flags = {**locals(), "predictions": predictions[0]}
    # Typer would otherwise keep the last, and say nothing.
    if len(predictions) > 1:
        raise InputError("Give one --predictions. `wamprobe-jax compare A B` takes two.")
    from wamprobe_jax.evaluation.saved import score_predictions

    work = functools.partial(score_predictions, needs_folder=True, **flags)
    process.finish(process.on_every_host(work))
