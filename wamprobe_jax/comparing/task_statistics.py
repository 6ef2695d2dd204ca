"""What `stats --task` computes: aggregates, profiles and improvements over runs and tasks."""

import itertools
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax import stats
from wamprobe_jax.comparing.table_groups import listed
from wamprobe_jax.comparing.table_statistics import STATS_VERSION, Options, TableStatistics
from wamprobe_jax.comparing.task_scores import Columns, read_task_scores
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import plain
from wamprobe_jax.stats.digits import precisely
from wamprobe_jax.storage.stats_types import (
    AlgorithmSummary,
    Improvement,
    TaskEstimate,
    TasksDocument,
)

AGGREGATES = ("iqm", "median", "mean", "optimality_gap")
_THRESHOLDS = 101
# The profile leaves out the extremes, since one task's scores may be a hundred times another's.
_PROFILED = (0.01, 0.95)
_RAW_TARGETS = 10


def analyse_tasks(
    path: Path,
    columns: Columns,
    options: Options,
    *,
    normalise: str | None = None,
    target: float = 1.0,
    decimal: str | None = None,
    encoding: str | None = None,
) -> TableStatistics[TasksDocument]:
    """Summarise each algorithm over all tasks, and compare every two, by stratified resamples."""
    if not math.isfinite(target):
        raise InputError(f"--target must be finite, not {target:g}.")
    notes: list[str] = []
    tasks, scores, left_out = read_task_scores(
        path, columns, notes, normalise=normalise, decimal=decimal, encoding=encoding
    )
    pooled = np.concatenate([by_task[~np.isnan(by_task)] for by_task in scores.values()])
    if normalise is None and np.median(np.abs(pooled)) > _RAW_TARGETS * abs(target) > 0:
        notes.append(
            f"Scores are used as they are, and most are far from the target of {target:g}. "
            "If the tasks' scales differ, add --normalise. If not, set --target."
        )
    low, high = np.quantile(pooled, _PROFILED)
    if low == high:
        low, high = pooled.min(), max(pooled.max(), pooled.min() + 1)
    thresholds = np.linspace(low, high, _THRESHOLDS)

    algorithms: dict[str, AlgorithmSummary] = {}
    for name, by_task in scores.items():
        runs = np.sum(~np.isnan(by_task), axis=0)
        notes += _doubts(name, runs, tasks)
        limits = [[-np.inf] * 3 + [0] * (1 + _THRESHOLDS), [np.inf] * 4 + [1] * _THRESHOLDS]
        result = _interval(_summaries, [by_task], (target, thresholds), limits, options)
        iqm, median, mean, gap = (_entry(result, place) for place in range(len(AGGREGATES)))
        if mean["degenerate"]:
            notes.append(f"No task's runs differ in {name!r}, so its intervals are points.")
        profile = slice(len(AGGREGATES), None)
        algorithms[name] = {
            "runs": runs.tolist(),
            "iqm": iqm,
            "median": median,
            "mean": mean,
            "optimality_gap": gap,
            "profile": {
                "estimate": result.estimate[profile].tolist(),
                "ci": [result.low[profile].tolist(), result.high[profile].tolist()],
                "degenerate": result.degenerate[profile].tolist(),
            },
        }
    comparisons: list[Improvement] = []
    for a, b in itertools.combinations(scores, 2):
        pair = [scores[b], scores[a]]
        result = _interval(stats.probability_of_improvement, pair, (), (0, 1), options)
        comparisons.append({"a": a, "b": b, "probability_of_improvement": _entry(result, ())})
    document: TasksDocument = {
        "schema_version": STATS_VERSION,
        "tasks": tasks,
        "left_out": left_out,
        "normalise": normalise,
        "target": target,
        "confidence": options.confidence,
        "resamples": options.resamples,
        "interval": options.method,
        "seed": options.seed,
        "thresholds": thresholds.tolist(),
        "algorithms": algorithms,
        "comparisons": comparisons,
        "notes": notes,
    }
    return TableStatistics(plain(document), notes)


def _summaries(
    scores: jax.Array, target: float, thresholds: jax.Array, *, weights: jax.Array
) -> jax.Array:
    """The `AGGREGATES` and then the profile, so that they share one program and its resamples."""
    return jnp.hstack(
        [
            stats.aggregate_iqm(scores, weights=weights),
            stats.aggregate_median(scores, weights=weights),
            stats.aggregate_mean(scores, weights=weights),
            stats.optimality_gap(scores, target, weights=weights),
            stats.performance_profile(scores, thresholds, weights=weights),
        ]
    )


def _interval(
    statistic: Callable[..., jax.Array],
    tables: list[np.ndarray],
    args: tuple,
    bounds: Any,
    options: Options,
) -> stats.StatisticResult:
    """The stratified bootstrap in float64, which keeps all of the table's digits and its ties."""

    def compute(*scores: np.ndarray) -> stats.StatisticResult:
        return stats.stratified_bootstrap(
            options.seed,
            statistic,
            *scores,
            args=args,
            resamples=options.resamples,
            confidence=options.confidence,
            method=options.method,
            bounds=bounds,
            weighted=True,
        )

    return precisely(compute, tables, in_float64=True)


def _entry(result: stats.StatisticResult, place: int | tuple[()]) -> TaskEstimate:
    return {
        "estimate": float(result.estimate[place]),
        "ci": [float(result.low[place]), float(result.high[place])],
        "degenerate": bool(result.degenerate[place]),
    }


def _doubts(name: str, runs: np.ndarray, tasks: list[str]) -> list[str]:
    """Notes on tasks with only one run, or with fewer runs than others."""
    if runs.max() == 1:
        return [f"{name!r} has one run of each task, which gives no interval."]
    notes = []
    if runs.min() < runs.max():
        notes.append(
            f"{name!r} has {runs.min()} to {runs.max()} runs of a task. Each task weighs the same."
        )
    if lone := [repr(task) for task, count in zip(tasks, runs, strict=True) if count == 1]:
        notes.append(f"{name!r} has one run of {listed(lone)}, whose noise its intervals omit.")
    return notes
