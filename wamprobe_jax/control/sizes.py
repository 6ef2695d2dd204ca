"""How large a closed-loop run is: its time limit, an environment's defaults, and its batches."""

import math
from collections.abc import Sequence
from typing import Any

from jax.tree_util import Partial

from wamprobe_jax.control.config import MAX_EPISODE_STEPS, MpcConfig
from wamprobe_jax.control.scorers import Scorer, has_episodes
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.placement import device_memory, devices
from wamprobe_jax.planning.returns import DEFAULT_STEPS
from wamprobe_jax.simulation.generated import GeneratedBenchmark, in_whole_frames, most_contexts
from wamprobe_jax.simulation.simulator import Simulator

# Where every step earns the same, candidates differ only if the horizon reaches their ends.
# CartPole's cart drifts off its track unless the planner sees about 64 steps ahead.
_BOX: dict[str, Any] = {"horizon": 32, "execute": 4}
_DISCRETE: dict[str, Any] = {"horizon": 64, "execute": 2, "spread": 0.4}
_CANDIDATES, _ROUNDS, _STEPS_PER_KNOT = 32, 2, 4
# By default a scorer plays about so many steps, on the host or in JAX.
_HOST_STEPS, _TRACED_STEPS, _LEAST_EPISODES = 4000, 16_000, 4
_GOAL_PLANNER: dict[str, Any] = {"candidates": 300, "iterations": 30, "elite_share": 0.1}
_GOAL_EPISODES = 50
# On a CPU a batch that fits the cache is the fastest.
_CPU_CANDIDATE_STEPS, _FRAME_BYTES = 2**16, 2**29
# On an accelerator, these leave room for a model's hidden layers.
_BYTES_PER_CANDIDATE_STEP, _FRAME_SHARE = 8192, 64
MAX_STATE_NUMBERS = 2**27
"""Of the episodes in one batch, which are held up to the time limit."""


def time_limit(config: MpcConfig, benchmark: GeneratedBenchmark) -> int:
    """The steps of an episode: as given, or else the environment's own limit."""
    limits = (
        getattr(simulator, "episode_steps", DEFAULT_STEPS) for simulator in benchmark.simulators
    )
    steps = config.steps or min(max(limits), MAX_EPISODE_STEPS)
    size = max(task.layout.size for task in benchmark.info.tasks)
    if "terminated" in benchmark.info.holds and steps * size > MAX_STATE_NUMBERS:
        raise InputError(
            f"An episode of {benchmark.name} would hold {steps:,} states of {size:,} numbers. "
            f"Give --steps of {MAX_STATE_NUMBERS // size:,} or fewer."
        )
    return steps


def _episodes(config: MpcConfig, benchmark: GeneratedBenchmark) -> int:
    """The default number of episodes, which bounds the steps that a scorer plays."""
    is_traced = all(getattr(simulator, "traceable", False) for simulator in benchmark.simulators)
    count = (_TRACED_STEPS if is_traced else _HOST_STEPS) // time_limit(config, benchmark)
    count = min(max(count, _LEAST_EPISODES * len(benchmark.groups())), config.episodes)
    return most_contexts(benchmark.simulators, benchmark.splits, count)


def _sized_for_goals(config: MpcConfig, benchmarks: Sequence[GeneratedBenchmark]) -> MpcConfig:
    """The sizes of LeWM's evaluation: each plan reaches to the goal, and is executed whole."""
    assert config.goals is not None
    simulators: list[Any] = [
        simulator for benchmark in benchmarks for simulator in benchmark.simulators
    ]
    horizon = config.given("horizon") or in_whole_frames(config.goals.steps, simulators)
    sizes = {"horizon": horizon, "execute": horizon, "knots": horizon} | _GOAL_PLANNER
    if config.planner.kind == "shooting":
        sizes["iterations"] = 1
    if not any(simulator.task.layout.action.choices for simulator in simulators):
        # A model has seen no actions far larger than its data's.
        spread = max(simulator.action_spread for simulator in simulators) or config.planner.spread
        sizes |= {"spread": spread, "least_spread": 0}
    counts = (
        most_contexts(benchmark.simulators, benchmark.splits, _GOAL_EPISODES)
        for benchmark in benchmarks
    )
    return config.sized(min(counts), **sizes)


def with_defaults(config: MpcConfig, benchmarks: Sequence[GeneratedBenchmark]) -> MpcConfig:
    """Fill in the sizes that the user left open, to suit the environments."""
    if config.goals:
        return _sized_for_goals(config, benchmarks)
    simulators = [simulator for benchmark in benchmarks for simulator in benchmark.simulators]
    is_discrete = any(simulator.task.layout.action.choices for simulator in simulators)
    if not any(map(has_episodes, simulators)):
        knots = {"knots": config.planner.horizon} if is_discrete else {}
        return config.sized(config.episodes, **knots)
    usual = _DISCRETE if is_discrete else _BOX
    horizon = config.given("horizon") or in_whole_frames(usual["horizon"], simulators)
    rounds = 1 if config.planner.kind == "shooting" else _ROUNDS
    sizes = {
        "candidates": _CANDIDATES * _ROUNDS // rounds,
        "iterations": rounds,
        "horizon": horizon,
        "execute": min(usual["execute"], max(1, horizon // 4)),
        "knots": horizon if is_discrete else max(2, horizon // _STEPS_PER_KNOT),
    }
    return config.sized(
        min(_episodes(config, benchmark) for benchmark in benchmarks), **usual | sizes
    )


def batch_size(
    config: MpcConfig,
    simulator: Simulator,
    scorers: Sequence[Scorer],
    count: int,
    steps: int,
    hosts: int | None,
) -> int:
    """Equal batches of `count` episodes, so that all share a program, and one for each host.

    With `hosts` None, the size depends on no device and no host.
    """
    most = config.run.batch_size
    if most is None:
        budget, frame_bytes = _CPU_CANDIDATE_STEPS, _FRAME_BYTES
        if hosts and (memory := device_memory()):
            spreads = all(isinstance(scorer.score, Partial) for scorer in scorers)
            budget = memory // _BYTES_PER_CANDIDATE_STEP * (len(devices()) if spreads else 1)
            frame_bytes = memory // _FRAME_SHARE
        each = max(scorer.bytes_per_step * scorer.samples for scorer in scorers)
        if has_episodes(simulator):
            each = max(each, 12 * simulator.task.layout.size * config.samples)
        if getattr(simulator, "poses_are_frames", False):
            each = max(each, sum(6 * high * wide for high, wide in simulator.cameras.values()))
        most = min(budget // config.samples, frame_bytes // max(1, each))
        most //= config.planner.candidates * config.planner.horizon
        if has_episodes(simulator):
            most = min(most, MAX_STATE_NUMBERS // (steps * max(1, simulator.task.layout.size)))
    most = max(1, min(most, *(scorer.batch_limit or most for scorer in scorers)))
    batches = math.ceil(count / most)
    batches += -batches % (hosts or 1)  # as many for every host
    return math.ceil(count / batches)
