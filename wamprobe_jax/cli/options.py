"""Flags that several commands share. Each has the name of its config key."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeAlias

import typer

from wamprobe_jax.core.errors import InputError

Command: TypeAlias = Callable[..., None]
WHAT, RUNNING = "What to run", "Output, time and memory"
COLUMNS = (
    "ROLE=KEY,KEY: a LeRobot dataset's state, actions or cameras, or a column of logged episodes. "
    "Repeatable."
)


def flag(panel: str | None, text: str, *spellings: str, **settings: Any) -> Any:
    """An option in a panel of `--help`. A switch that is spelt out gets no `--no-` twin."""
    return typer.Option(
        *spellings, help=text, rich_help_panel=panel, show_default=False, **settings
    )


def _panel(title: str, **flags: tuple[Any, ...]) -> dict[str, Any]:
    """The annotation of each flag, from its type and the arguments of `flag`."""
    return {n: Annotated[kind | None, flag(title, *rest)] for n, (kind, *rest) in flags.items()}


SUBJECTS = _panel(
    WHAT,
    config=(Path, "A YAML file of these settings. Flags override it."),
    benchmark=(
        list[str],
        "A name, gym:ID, dmc:DOMAIN-TASK, gymnax:ID, playground:ID, a YAML file or a dataset. "
        "Repeatable. Default: the four toys.",
    ),
    model=(list[str], "A name, a checkpoint, a URL, a YAML file or file.py:object. Repeatable."),
    matmul_precision=(
        str,
        "Of the models' float32 products: highest, high or medium. Default: as it is set.",
    ),
)
SUITE = _panel(
    "Contexts and branches",
    contexts=(int, "Exactly this many. Default: 1000, or a dataset's."),
    max_contexts=(int, "At most this many."),
    branches=(int, "Actions from each state. Default: 8."),
    horizon=(int, "Steps in each branch. Default: 12."),
    split=(list[str], "Split names, or all. Default: test."),
    families=(list[str], "Only branches of these action families."),
    policy=(str, "file.py:object that acts in an environment. Default: random actions."),
    spread=(float, "How far branches lie from the policy, in half ranges. Default: 0.3."),
    branching=(str, "families (the default), or decisions: 256 contexts along good episodes."),
    continuation=(str, "Who plays on in a decision suite: oracle, policy, search or auto."),
    columns=(list[str], COLUMNS),
    backend=(str, "For MuJoCo: c, mjx or warp. Default: by device."),
)
SCORING = _panel(
    "Scoring",
    metrics=(list[str], "Names with commas, prefixes like contact_*, default or all."),
    primary=(list[str], "Metrics whose comparisons are not exploratory."),
    seed=(int, "Seeds the suite, models and resampling. Default: 0."),
    samples=(int, "Samples of a stochastic model. Default: 3."),
    bootstrap=(int, "Resamples for intervals. Default: 2000."),
    confidence=(float, "The level of the intervals. Default: 0.95."),
    interval=(str, "Their kind: t (the default), percentile or bca."),
    permutations=(int, "For the null of ads. Default: 2000."),
)
READOUTS = _panel(
    "Reading the futures",
    tracker=(str, "file.py:function that reads states from futures."),
    reward=(str, "file.py:function of (state, action, next_state), or of (futures, initial)."),
    features=(str, "dinov2 or file.py:function: the causal metrics' feature map."),
    extractor=(str, "dinov2 or file.py:function, for perceptual and Fréchet distances."),
    ranking=(str, "Rank by goal, by states, or auto (the default)."),
)
OUTPUT = _panel(
    RUNNING,
    output=(Path, "The run folder. Default: one under runs/."),
    overwrite=(bool, "Replace other results there.", "--overwrite"),
    step=(int, "The checkpoint's training step, for `report` to plot against."),
    batch_size=(int, "The most contexts scored at once."),
    timeout=(float, "Seconds that a model may take on one call."),
    max_seconds=(float, "Then stop with a resumable, partial result."),
    save_predictions=(bool, "Default: unless they pass 1 GB, or the run is very long."),
    save_branches=(bool, "Per-branch rows. Default: unless the run is very long."),
    cache=(Path, "The prediction cache. Default: the user's cache."),
)
SHARED = SUBJECTS | SUITE | SCORING | READOUTS | OUTPUT
AsJson = Annotated[bool, flag("Output", "Print JSON instead of tables.", "--json")]


def shared(*names: str, without: tuple[str, ...] = ()) -> Callable[[Command], Command]:
    """Give a command these shared flags, which reach its `**` parameter, as None if not given.

    `--help` lists them after the command's own, but before its keyword-only ones.
    """

    def add(command: Command) -> Command:
        *declared, _ = inspect.signature(command).parameters.values()
        kind = inspect.Parameter.KEYWORD_ONLY
        added = [
            inspect.Parameter(name, kind, default=None, annotation=annotation)
            for name, annotation in SHARED.items()
            if name in names and name not in without
        ]
        ordered = sorted([*added, *declared], key=lambda parameter: parameter.kind)
        command.__signature__ = inspect.Signature(ordered)  # type: ignore[attr-defined]
        return command

    return add


def refuse_file_as_folder(output: Path | None, stem: str) -> None:
    """Refuse an `--output` that is named like one of the files `stem.*` that go into it."""
    if output is not None and output.suffix in (".tex", ".csv", ".md", ".json", ".html"):
        raise InputError(f"--output is a folder, in which {stem}{output.suffix} is written.")


def given(arguments: dict[str, Any], *left_out: str) -> dict[str, Any]:
    """A command's flags by name, from the `locals()` of its first line, with its `**shared`."""
    flags = {**arguments, **arguments.get("shared", {})}
    return {name: value for name, value in flags.items() if name not in ("shared", *left_out)}
