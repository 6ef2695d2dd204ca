"""From one benchmark's per-context scores to its part of `summary.json`."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wamprobe_jax.core.hashing import plain
from wamprobe_jax.core.metric import Metric
from wamprobe_jax.core.suite import BenchmarkInfo, repeats
from wamprobe_jax.core.task import Task
from wamprobe_jax.evaluation.collection import (
    FAILED,
    PENDING,
    SCORED,
    STATUSES,
    ContextTable,
    ModelScores,
)
from wamprobe_jax.evaluation.scoring import ERROR_METRICS
from wamprobe_jax.evaluation.signals.futures import MAX_PAIRED_BRANCHES
from wamprobe_jax.evaluation.summary.columns import Column
from wamprobe_jax.evaluation.summary.estimates import Estimate, Resampling
from wamprobe_jax.evaluation.summary.suite_statistics import risk_curve, suite_estimate
from wamprobe_jax.evaluation.summary.verdicts import own_action_verdict, verdict

MAX_LISTED_FAILURES = 1000
Entries = list[dict[str, dict[str, Any]]]


def _at(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return values if len(rows) == len(values) else values[rows]


def _counted(
    entry: dict[str, Any], scores: ModelScores, metric: Metric, statuses: np.ndarray
) -> None:
    entry["failed"] = failed = statuses[FAILED]
    if metric.aggregation == "mean":
        entry["undefined"] = statuses[SCORED] - entry["n"]
        if failed and metric.worst is not None:
            total = (entry["mean"] or 0) * entry["n"] + failed * metric.worst
            entry["worst_case_mean"] = total / (entry["n"] + failed)
    entry |= {"unit": scores.plan.unit(metric), "better": metric.better, "version": metric.version}


def _metrics(model: ModelScores, *, by_phase: bool) -> list[Metric]:
    return [metric for metric in model.plan.metrics if metric.by_phase or not by_phase]


def mean_columns(
    models: Sequence[ModelScores], rows: np.ndarray, *, by_phase: bool = False
) -> list[Column]:
    """Each model's metrics that are means, at the given contexts."""
    return [
        functools.partial(_at, model.values[metric.name], rows)
        for model in models
        for metric in _metrics(model, by_phase=by_phase)
        if metric.aggregation == "mean"
    ]


def _entries(
    models: Sequence[ModelScores],
    group: np.ndarray,
    estimates: Sequence[Estimate],
    resampling: Resampling,
    *,
    by_phase: bool = False,
) -> Entries:
    """Each model's metrics over the contexts that `group` marks, given their `mean_columns`."""
    rows, means = np.flatnonzero(group), iter(estimates)
    entries: Entries = [{} for _ in models]
    for model, found in zip(models, entries, strict=True):
        statuses = np.bincount(model.status[rows], minlength=len(STATUSES))
        for metric in _metrics(model, by_phase=by_phase):
            if metric.aggregation == "mean":
                found[metric.name] = next(means).fields(metric.range)
            elif metric.aggregation != "timing":
                found[metric.name] = suite_estimate(model, metric, group, resampling)
            if metric.name in found:
                _counted(found[metric.name], model, metric, statuses)
    return plain(entries)


def _seed_spread(scores: ModelScores, entries: dict[str, dict[str, Any]]) -> None:
    """Variation between seeds, apart from `sd`, which is between contexts."""
    total = scores.total()
    for name, sums in total["seed_sums"].items():
        if count := entries[name]["n"]:
            entries[name]["seeds"] = {
                "means": (sums / count).tolist(),
                "sd": float(np.std(sums / count, ddof=1)),
                "sd_within_context": float(np.sqrt(total["seed_variance"][name] / count)),
            }


def _failures(scores: ModelScores, table: ContextTable, ids: pa.ChunkedArray) -> list[Any]:
    failures = sorted([*scores.failures.items(), *table.unstable.items()])
    return [
        {"context_id": ids[row].as_py(), **failure._asdict()}
        for row, failure in failures[:MAX_LISTED_FAILURES]
    ]


def _curves(scores: ModelScores, everything: np.ndarray) -> dict[str, Any]:
    curves = {"risk_coverage": risk_curve(scores, everything)}
    errors = scores.total()["errors"]
    if errors and errors["counts"].any():
        metric = next(m for m in scores.plan.metrics if m.name in ERROR_METRICS)
        curves["error"] = {
            "metric": metric.name,
            "unit": scores.plan.unit(metric),
            "steps": scores.plan.situation.steps,
            "mean": errors["sums"] / np.where(errors["counts"], errors["counts"], np.nan),
        }
    return {name: curve for name, curve in curves.items() if curve}


def model_results(
    table: ContextTable,
    models: Sequence[ModelScores],
    estimates: Sequence[Estimate],
    nulls: Sequence[dict[str, Any] | None],
    resampling: Resampling,
) -> dict[str, Any]:
    """`results[BENCHMARK]`, from the estimates of `mean_columns` and the nulls of `ads`."""
    contexts = table.contexts()
    everything = np.ones(table.size, bool)
    overall = _entries(models, everything, estimates, resampling)
    for scores, entries in zip(models, overall, strict=True):
        _seed_spread(scores, entries)

    def breakdown(column: str) -> dict[str, Entries]:
        labels, by_phase = pc.unique(contexts[column]).to_pylist(), column == "phase"
        if len(labels) == 1 and not by_phase:
            return {labels[0]: overall}
        found = {}
        for label in labels:
            group = pc.equal(contexts[column], label).to_numpy()
            rows = np.flatnonzero(group)
            own = resampling.of(rows).estimates(mean_columns(models, rows, by_phase=by_phase))
            found[label] = _entries(models, group, own, resampling, by_phase=by_phase)
        return found

    breakdowns = {f"by_{column}": breakdown(column) for column in ("task", "split", "phase")}
    results = {}
    for index, (scores, null) in enumerate(zip(models, nulls, strict=True)):
        situation = scores.plan.situation
        takes, metrics = situation.capabilities.takes_actions, overall[index]
        results[situation.capabilities.name] = {
            "verdict": (verdict(metrics, null) if takes else own_action_verdict(metrics))._asdict(),
            "future": situation.future,
            "privileged": situation.capabilities.privileged,
            "samples": situation.samples,
            "states_from": situation.states_from,
            "scores_from": situation.scores_from,
            "metrics": metrics,
            **{
                name: {label: entries[index] for label, entries in groups.items() if entries[index]}
                for name, groups in breakdowns.items()
            },
            "action_null": null,
            "curves": _curves(scores, everything),
            "efficiency": scores.efficiency,
            "skipped": scores.plan.skipped,
            "failures": _failures(scores, table, contexts["context_id"]),
            "failure_count": len(scores.failures) + len(table.unstable),
            "pending": int((scores.status == PENDING).sum()),
        }
    return plain(results)


def describe_tasks(tasks: Sequence[Task]) -> dict[str, Any]:
    return {
        task.name: {
            "hash": task.hash,
            "reward": task.reward,
            "success": task.success and {**plain(task.success), "hash": task.success.hash},
        }
        for task in tasks
    }


def describe_benchmark(info: BenchmarkInfo, table: ContextTable, *, clustered: bool) -> Any:
    """`benchmarks[BENCHMARK]`"""
    notes = []
    if not repeats(info.recipe):
        notes.append("Its simulator does not repeat exactly, so nothing is cached or resumed.")
    if info.branches > MAX_PAIRED_BRANCHES:
        notes.append(f"All-pairs metrics use the first {MAX_PAIRED_BRANCHES} branches.")
    if not table.null_sampled.all():
        notes.append(f"The null of ads uses {table.null_sampled.sum():,} evenly spaced contexts.")
    if not table.sampled.all():
        notes.append(f"Whole-suite statistics use {table.sampled.sum():,} evenly spaced contexts.")
    sizes = {name: getattr(info, name) for name in ("contexts", "branches", "horizon", "splits")}
    return plain(
        {
            "identity": info.identity,
            **sizes,
            "tasks": describe_tasks(info.tasks),
            "resampled_by": "episode" if clustered else "context",
            "weighted_by": "context",
            "recipe": dict(info.recipe),
            "notes": notes,
        }
    )
