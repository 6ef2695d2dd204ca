"""One model's figures under one criterion: rates, flips, failed clauses and the tolerance curve."""

from collections.abc import Mapping, Sequence
from typing import Any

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

# From an eighth of each tolerance to eight times it.
CURVE_SCALES = 2.0 ** (np.arange(-12, 13) / 4)


def _count(flags: np.ndarray) -> int:
    return int(np.count_nonzero(flags))


def rate(successes: int, trials: int, confidence: float) -> dict[str, Any]:
    mean, low, high = stats.clopper_pearson(successes, trials, confidence=confidence)
    return {"mean": mean, "ci": [low, high], "successes": successes, "n": trials}


def _task_entry(own: Verdicts, stopped: np.ndarray, confidence: float) -> dict[str, Any]:
    failed, successes = own.outcomes == FAILURE, _count(own.outcomes == SUCCESS)
    unmet = own.unmet[failed]
    clauses = [
        {
            "name": clause.name,
            "failed": _count(unmet & 1 << bit),
            "alone": _count(unmet == 1 << bit),
        }
        for bit, clause in enumerate(own.rule.clauses)
    ]
    return {
        "criterion": own.rule.criterion.name,
        **rate(successes, successes + len(unmet), confidence),
        "unstable": _count(own.outcomes == UNSTABLE),
        "lacks_field": _count(own.outcomes == LACKS_FIELD),
        "cut_short": _count(failed & stopped),
        "clauses": clauses,
        "never_together": _count(unmet == 0),
    }


def _successes_at(tasks: Sequence[Verdicts], scales: Sequence[float]) -> list[int]:
    """Counted outward from the verdicts themselves, so that rounding cannot bend the curve."""
    counts = np.zeros(len(scales), int)
    for own in tasks:
        passed, failed = (own.needed[own.outcomes == outcome] for outcome in (SUCCESS, FAILURE))
        counts += len(passed)
        for place, scale in enumerate(scales if own.rule.tolerances else ()):
            if scale != 1:
                counts[place] += _count(failed < scale) if scale > 1 else -_count(passed >= scale)
    return counts.tolist()


def _flips(before: np.ndarray, after: np.ndarray, confidence: float) -> dict[str, Any]:
    test = stats.mcnemar(before, after, confidence=confidence)
    return {
        "gained": test.only_b,
        "lost": test.only_a,
        "difference": test.difference,
        "ci": [test.low, test.high],
        "p": test.p_value,
        "n": test.n,
    }


def values_of(tasks: Sequence[Judged], criterion: str) -> np.ndarray:
    return np.concatenate([own.verdicts[criterion].values for own in tasks])


def _pooled(by_task: Mapping[str, Any], confidence: float) -> dict[str, Any]:
    keys = ("successes", "n", "unstable", "lacks_field", "cut_short")
    total = {key: sum(own[key] for own in by_task.values()) for key in keys}
    entry = {**rate(total["successes"], total["n"], confidence), **total, "weighted_by": "episode"}
    if total["unstable"]:
        entry["worst_case_mean"] = total["successes"] / (total["n"] + total["unstable"])
    counts = [(own["successes"], own["n"]) for own in by_task.values() if own["n"]]
    if len(counts) > 1:
        mean, *ends = stats.mean_of_rates(*zip(*counts, strict=True), confidence=confidence)
        entry["tasks_equally"] = {"mean": mean, "ci": ends, "n": len(counts), "weighted_by": "task"}
    return entry


def model_entries(tasks: Sequence[Judged], *, confidence: float, near: float) -> dict[str, Any]:
    """By criterion. Flips are from the first."""
    first, entries = next(iter(tasks[0].verdicts)), {}
    before = values_of(tasks, first)
    for name in tasks[0].verdicts:
        verdicts = [own.verdicts[name] for own in tasks]
        by_task = {
            own.rollouts.task.name: _task_entry(own.verdicts[name], own.stopped, confidence)
            for own in tasks
        }
        entry = entries[name] = _pooled(by_task, confidence)
        if name != first:
            entry["flips"] = {"from": first, **_flips(before, values_of(tasks, name), confidence)}
        if any(own.rule.tolerances for own in verdicts):
            *counts, loosened = _successes_at(verdicts, [*CURVE_SCALES.tolist(), near])
            failures, close = entry["n"] - entry["successes"], loosened - entry["successes"]
            entry["near"] = {"count": close, "share": close / failures if failures else None}
            curve = stats.clopper_pearson(counts, entry["n"], confidence=confidence)
            entry["curve"] = {"scale": CURVE_SCALES, **curve._asdict()}
        entry["by_task"] = by_task
    return entries
