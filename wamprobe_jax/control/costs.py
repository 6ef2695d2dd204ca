"""What planning with a scorer costs."""

from collections.abc import Sequence

import jax
import numpy as np

from wamprobe_jax.control.config import MpcConfig
from wamprobe_jax.control.contest import Contest
from wamprobe_jax.evaluation.predict.efficiency import peak_memory
from wamprobe_jax.storage.mpc_types import PlanningCost


def planning_cost(config: MpcConfig, contest: Contest, name: str) -> PlanningCost:
    """A scorer's time per decision, throughput and memory."""
    scores, planner = contest.scores[name], config.planner
    each = [score.steady_seconds / score.batch_size for score in scores]
    per_decision = float(np.average(each, weights=[len(score.returns) for score in scores]))
    successes = contest.joined(name, "successes")
    if contest.has_ends:
        lengths = contest.joined(name, "lengths")
    else:
        lengths = np.full(len(successes), contest.steps)
    spent, won = per_decision * np.ceil(lengths / planner.execute).sum(), np.nansum(successes)
    branches = planner.candidates * planner.iterations / per_decision
    return {
        "first_call_seconds": scores[0].first_seconds,
        "steady_seconds": float(np.median([score.steady_seconds for score in scores])),
        "episodes_per_call": scores[0].batch_size,
        "seconds_per_decision": per_decision,
        "seconds_per_success": spent / won if won else None,
        "branches_per_second": branches,
        "candidate_steps_per_second": branches * planner.horizon,
        "samples": contest.scorers[name].samples,
        "sampling_steps": contest.scorers[name].sampling.get("steps"),
        "peak_memory_bytes": max(score.peak_memory_bytes for score in scores) or None,
        "peak_memory_of": peak_memory()[1],
        "device": jax.local_devices()[0].device_kind,
        "compiled": scores[0].is_compiled,
    }


def pareto_front(costs: Sequence[float], gains: Sequence[float | None]) -> list[bool]:
    """Which points no other beats in one respect and equals or beats in the other.

    >>> pareto_front([1, 2, 3, 1], [0, 5, 4, None])
    [True, True, False, False]
    """
    points = [(cost, gain) for cost, gain in zip(costs, gains, strict=True) if gain is not None]
    return [
        gain is not None
        and not any(c <= cost and g >= gain and (c, g) != (cost, gain) for c, g in points)
        for cost, gain in zip(costs, gains, strict=True)
    ]
