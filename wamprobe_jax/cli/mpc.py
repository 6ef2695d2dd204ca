"""`wamprobe-jax mpc`"""

import functools
from typing import Annotated, Any

from wamprobe_jax.cli import options, process
from wamprobe_jax.cli.options import flag

_WHAT, _PLANNER, _EPISODES = options.WHAT, "The planner's keys", "Episodes"
_GOALS = "Goals from data"
_MODEL = "A name, a checkpoint, a URL, a YAML file or file.py:object. Repeatable."
_ENV = "A benchmark that has a simulator, or an environment such as gym:ID. Repeatable."
_SHARED = ("matmul_precision", "seed", "bootstrap", "confidence", "interval", "output", "overwrite")


@options.shared("policy", "columns", *_SHARED, *options.READOUTS, without=("extractor",))
def mpc(
    model: Annotated[list[str], flag(_WHAT, _MODEL, "--world-model", "--model")],
    benchmark: Annotated[list[str], flag(_WHAT, _ENV, "--env", "--benchmark")],
    planner: Annotated[
        str, flag(_WHAT, "cem (the default), mppi, shooting, lander or a YAML file.")
    ] = "cem",
    references: Annotated[
        list[str] | None,
        flag(_WHAT, "Of random, behaviour, action-value and oracle. Default: all four."),
    ] = None,
    candidates: Annotated[int | None, flag(_PLANNER, "Action chunks in each round.")] = None,
    horizon: Annotated[int | None, flag(_PLANNER, "Steps in each chunk.")] = None,
    execute: Annotated[int | None, flag(_PLANNER, "Steps taken before planning again.")] = None,
    iterations: Annotated[int | None, flag(_PLANNER, "Rounds for each decision.")] = None,
    episodes: Annotated[
        int | None, flag(_EPISODES, "Default: 200, or fewer in an environment.")
    ] = None,
    steps: Annotated[
        int | None, flag(_EPISODES, "The time limit. Default: an environment's own, or 30.")
    ] = None,
    goals: Annotated[
        str | None,
        flag(_GOALS, "A file of episodes, or `recorded` for the environment's log or policy."),
    ] = None,
    goal_steps: Annotated[
        int | None,
        flag(_GOALS, "From a start to its goal. Default: 25, with twice that to get there."),
    ] = None,
    goal_tolerance: Annotated[
        float | None, flag(_GOALS, "The distance of states that reaches a goal. Default: its own.")
    ] = None,
    split: Annotated[list[str] | None, flag(_EPISODES, "Names, or all. Default: test.")] = None,
    backend: Annotated[str | None, flag(_EPISODES, "For MuJoCo: c, mjx or warp.")] = None,
    samples: Annotated[
        int | None, flag(_PLANNER, "Samples of a stochastic model to average. Default: 1.")
    ] = None,
    batch_size: Annotated[int | None, flag(_EPISODES, "The most episodes at once.")] = None,
    **shared: Any,
) -> None:
    """Control an agent with a world model as the scorer. Run it again to resume."""
    flags = options.given(locals())
    from wamprobe_jax.control.config import resolve_mpc

    config = resolve_mpc(**flags)
    from wamprobe_jax.control.run import run_mpc

    work = functools.partial(run_mpc, config, needs_folder=True)
    process.finish(process.on_every_host(work))
