"""Flags that several commands share. Each has the name of its config key."""

from pathlib import Path
from typing import Annotated, Any

import typer


def flag(panel: str, text: str, **settings: Any) -> Any:
    return typer.Option(help=text, rich_help_panel=panel, show_default=False, **settings)


_WHAT, _SUITE, _SCORING = "What to run", "Contexts and branches", "Scoring"
_FRAMES, _RUNNING = "Pixel and latent models", "Output, time and memory"

Config = Annotated[Path | None, flag(_WHAT, "A YAML file of these settings. Flags override it.")]
Benchmarks = Annotated[
    list[str] | None,
    flag(_WHAT, "A name, a YAML file or a dataset. Repeatable. Default: the four toys."),
]
Models = Annotated[
    list[str] | None,
    flag(_WHAT, "A name, a checkpoint, a URL, a YAML file or file.py:object. Repeatable."),
]
Contexts = Annotated[int | None, flag(_SUITE, "Exactly this many. Default: 1000, or a dataset's.")]
MaxContexts = Annotated[int | None, flag(_SUITE, "At most this many.")]
Branches = Annotated[int | None, flag(_SUITE, "Actions from each state. Default: 8.")]
Horizon = Annotated[int | None, flag(_SUITE, "Steps in each branch. Default: 12.")]
Splits = Annotated[list[str] | None, flag(_SUITE, "Split names, or all. Default: test.")]
Families = Annotated[list[str] | None, flag(_SUITE, "Only branches of these action families.")]
Backend = Annotated[str | None, flag(_SUITE, "For MuJoCo: c, mjx or warp. Default: by device.")]
Seed = Annotated[int | None, flag(_SCORING, "Seeds the suite, models and resampling. Default: 0.")]
Metrics = Annotated[
    list[str] | None, flag(_SCORING, "Names with commas, prefixes like contact_*, default or all.")
]
Primary = Annotated[
    list[str] | None, flag(_SCORING, "Metrics whose comparisons are not exploratory.")
]
Samples = Annotated[int | None, flag(_SCORING, "Samples of a stochastic model. Default: 3.")]
Bootstrap = Annotated[int | None, flag(_SCORING, "Resamples for intervals. Default: 2000.")]
Confidence = Annotated[float | None, flag(_SCORING, "The level of the intervals. Default: 0.95.")]
Interval = Annotated[str | None, flag(_SCORING, "Their kind: t (the default), percentile or bca.")]
Permutations = Annotated[int | None, flag(_SCORING, "For the null of ads. Default: 2000.")]
MatmulPrecision = Annotated[
    str | None,
    flag(_WHAT, "Of the models' float32 products: highest, high or medium. Default: as it is set."),
]
Tracker = Annotated[str | None, flag(_FRAMES, "file.py:function that reads states from futures.")]
Reward = Annotated[str | None, flag(_FRAMES, "file.py:function that rewards futures.")]
Features = Annotated[
    str | None, flag(_FRAMES, "dinov2 or file.py:function: the causal metrics' feature map.")
]
Extractor = Annotated[
    str | None, flag(_FRAMES, "dinov2 or file.py:function, for perceptual and Fréchet distances.")
]
Ranking = Annotated[str | None, flag(_FRAMES, "Rank by goal, by states, or auto (the default).")]
Output = Annotated[Path | None, flag(_RUNNING, "The run folder. Default: one under runs/.")]
Overwrite = Annotated[
    bool | None,
    typer.Option("--overwrite", help="Replace other results there.", rich_help_panel=_RUNNING),
]
Cache = Annotated[Path | None, flag(_RUNNING, "The prediction cache. Default: the user's cache.")]
NoCache = Annotated[
    bool, typer.Option("--no-cache", help="Use no prediction cache.", rich_help_panel=_RUNNING)
]
BatchSize = Annotated[int | None, flag(_RUNNING, "The most contexts scored at once.")]
Timeout = Annotated[float | None, flag(_RUNNING, "Seconds that a model may take on one batch.")]
MaxSeconds = Annotated[float | None, flag(_RUNNING, "Then stop with a resumable, partial result.")]
SavePredictions = Annotated[bool | None, flag(_RUNNING, "Default: unless the run is very large.")]
SaveBranches = Annotated[bool | None, flag(_RUNNING, "Per-branch rows. Default: likewise.")]
