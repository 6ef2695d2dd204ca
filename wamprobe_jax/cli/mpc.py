"""`wamprobe-jax mpc`"""

import functools
from typing import Annotated

import typer

from wamprobe_jax.cli import options, process
from wamprobe_jax.cli.options import flag
from wamprobe_jax.core import exit_codes

_WHAT, _PLANNER, _EPISODES = "What to run", "The planner's keys", "Episodes"


def mpc(
    model: Annotated[
        list[str],
        typer.Option(
            "--world-model",
            "--model",
            help="A name, a checkpoint, a URL, a YAML file or file.py:object. Repeatable.",
            rich_help_panel=_WHAT,
            show_default=False,
        ),
    ],
    benchmark: Annotated[
        list[str],
        typer.Option(
            "--env",
            "--benchmark",
            help="A benchmark that has a simulator. Repeatable.",
            rich_help_panel=_WHAT,
            show_default=False,
        ),
    ],
    planner: Annotated[
        str, flag(_WHAT, "cem (the default), mppi, shooting or a YAML file.")
    ] = "cem",
    references: Annotated[
        list[str] | None,
        flag(_WHAT, "Of random, behaviour, action-value and oracle. Default: all four."),
    ] = None,
    matmul_precision: options.MatmulPrecision = None,
    candidates: Annotated[int | None, flag(_PLANNER, "Action chunks in each round.")] = None,
    horizon: Annotated[int | None, flag(_PLANNER, "Steps in each chunk.")] = None,
    execute: Annotated[int | None, flag(_PLANNER, "Steps taken before planning again.")] = None,
    iterations: Annotated[int | None, flag(_PLANNER, "Rounds for each decision.")] = None,
    episodes: Annotated[int | None, flag(_EPISODES, "Default: 200.")] = None,
    steps: Annotated[
        int | None, flag(_EPISODES, "The time limit. Default: 30; LIBERO 200.")
    ] = None,
    split: Annotated[list[str] | None, flag(_EPISODES, "Names, or all. Default: test.")] = None,
    backend: Annotated[str | None, flag(_EPISODES, "For MuJoCo: c, mjx or warp.")] = None,
    seed: options.Seed = None,
    samples: Annotated[
        int | None, flag(_PLANNER, "Samples of a stochastic model to average. Default: 1.")
    ] = None,
    bootstrap: options.Bootstrap = None,
    confidence: options.Confidence = None,
    interval: options.Interval = None,
    tracker: options.Tracker = None,
    reward: options.Reward = None,
    features: options.Features = None,
    ranking: options.Ranking = None,
    output: options.Output = None,
    overwrite: options.Overwrite = None,
    batch_size: Annotated[int | None, flag(_EPISODES, "The most episodes at once.")] = None,
) -> None:
    """Control a robot with a world model as the scorer. Run it again to resume."""
    flags = dict(locals())
    from wamprobe_jax.control.config import resolve_mpc

    config = resolve_mpc(**flags)
    from wamprobe_jax.control.run import run_mpc

    work = functools.partial(run_mpc, config, needs_folder=True)
    result = process.on_every_host(work)
    from wamprobe_jax.reporting.display import print_result
    from wamprobe_jax.reporting.files import write_reports

    assert result.folder is not None
    write_reports(result, result.folder, ["html"])
    print_result(result)
    if result.failure_count:
        raise typer.Exit(exit_codes.FAILED_CONTEXTS)
