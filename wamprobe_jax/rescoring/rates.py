"""One model's figures under one criterion: rates, flips, failed clauses and the tolerance curve."""

from collections.abc import Collection, Sequence

import numpy as np

from wamprobe_jax import stats
from wamprobe_jax.rescoring.judging import (
    FAILURE,
    LACKS_FIELD,
    SUCCESS,
    UNSTABLE,
    Judged,
    Verdicts,
)
from wamprobe_jax.storage.rescore_types import (
    ClauseFailures,
    CriterionResult,
    Flips,
    PooledRate,
    Rate,
    TaskRate,
)

# From an eighth of each tolerance to eight times it.
CURVE_SCALES = 2.0 ** (np.arange(-12, 13) / 4)


def _count(flags: np.ndarray) -> int:
    return int(np.count_nonzero(flags))


def rate(successes: int, trials: int, confidence: float) -> Rate:
    """A success rate with its exact interval."""
    mean, low, high = stats.clopper_pearson(successes, trials, confidence=confidence)
    return {"mean": mean, "ci": [low, high], "successes": successes, "n": trials}


def _task_entry(verdicts: Verdicts, stopped: np.ndarray, confidence: float) -> TaskRate:
    """One task's rate under one criterion, and how often each clause failed."""
    failed, successes = verdicts.outcomes == FAILURE, _count(verdicts.outcomes == SUCCESS)
    unmet = verdicts.unmet[failed]
    clauses: list[ClauseFailures] = [
        {
            "name": clause.name,
            "failed": _count(unmet & 1 << bit),
            "alone": _count(unmet == 1 << bit),
        }
        for bit, clause in enumerate(verdicts.rule.clauses)
    ]
    return {
        "criterion": verdicts.rule.criterion.name,
        **rate(successes, successes + len(unmet), confidence),
        "unstable": _count(verdicts.outcomes == UNSTABLE),
        "lacks_field": _count(verdicts.outcomes == LACKS_FIELD),
        "cut_short": _count(failed & stopped),
        "clauses": clauses,
        "never_together": _count(unmet == 0),
    }


def _successes_at(tasks: Sequence[Verdicts], scales: Sequence[float]) -> list[int]:
    """How many episodes would succeed with the tolerances at each scale.

    Counted outward from the verdicts themselves, so that rounding cannot bend the curve.
    """
    counts = np.zeros(len(scales), int)
    for verdicts in tasks:
        passed, failed = (
            verdicts.needed[verdicts.outcomes == outcome] for outcome in (SUCCESS, FAILURE)
        )
        counts += len(passed)
        for place, scale in enumerate(scales if verdicts.rule.tolerances else ()):
            if scale != 1:
                counts[place] += _count(failed < scale) if scale > 1 else -_count(passed >= scale)
    return counts.tolist()


def _flips(first: str, before: np.ndarray, after: np.ndarray, confidence: float) -> Flips:
    """The successes that were gained and lost from the `first` criterion, with McNemar's test."""
    test = stats.mcnemar(before, after, confidence=confidence)
    return {
        "from": first,
        "gained": test.only_b,
        "lost": test.only_a,
        "difference": test.difference,
        "ci": [test.low, test.high],
        "p": test.p_value,
        "n": test.n,
    }


def values_of(tasks: Sequence[Judged], criterion: str) -> np.ndarray:
    return np.concatenate([task.verdicts[criterion].values for task in tasks])


def _pooled(tasks: Collection[TaskRate], confidence: float) -> PooledRate:
    """The rate over all episodes, and that over tasks weighted equally."""
    successes, trials = sum(task["successes"] for task in tasks), sum(task["n"] for task in tasks)
    entry: PooledRate = {
        **rate(successes, trials, confidence),
        "unstable": sum(task["unstable"] for task in tasks),
        "lacks_field": sum(task["lacks_field"] for task in tasks),
        "cut_short": sum(task["cut_short"] for task in tasks),
        "weighted_by": "episode",
    }
    if entry["unstable"]:
        entry["worst_case_mean"] = successes / (trials + entry["unstable"])
    counts = [(task["successes"], task["n"]) for task in tasks if task["n"]]
    if len(counts) > 1:
        mean, *ends = stats.mean_of_rates(*zip(*counts, strict=True), confidence=confidence)
        entry["tasks_equally"] = {"mean": mean, "ci": ends, "n": len(counts), "weighted_by": "task"}
    return entry


def model_entries(
    tasks: Sequence[Judged], *, confidence: float, near: float
) -> dict[str, CriterionResult]:
    """One model's figures by criterion. Flips are from the first criterion."""
    entries: dict[str, CriterionResult] = {}
    first = next(iter(tasks[0].verdicts))
    before = values_of(tasks, first)
    for name in tasks[0].verdicts:
        verdicts = [task.verdicts[name] for task in tasks]
        by_task = {
            task.rollouts.task.name: _task_entry(task.verdicts[name], task.stopped, confidence)
            for task in tasks
        }
        entry = _pooled(by_task.values(), confidence)
        if name != first:
            entry["flips"] = _flips(first, before, values_of(tasks, name), confidence)
        if any(task.rule.tolerances for task in verdicts):
            *counts, loosened = _successes_at(verdicts, [*CURVE_SCALES.tolist(), near])
            failures, close = entry["n"] - entry["successes"], loosened - entry["successes"]
            entry["near"] = {"count": close, "share": close / failures if failures else None}
            mean, low, high = stats.clopper_pearson(counts, entry["n"], confidence=confidence)
            entry["curve"] = {
                "scale": CURVE_SCALES.tolist(),
                "mean": mean,
                "low": low,
                "high": high,
            }
        entries[name] = {**entry, "by_task": by_task}
    return entries
