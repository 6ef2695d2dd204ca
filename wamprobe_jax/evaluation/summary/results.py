"""From one benchmark's per-context scores to its part of `summary.json`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wamprobe_jax.core.hashing import plain
from wamprobe_jax.core.metric import Metric
from wamprobe_jax.core.suite import BenchmarkInfo, repeats
from wamprobe_jax.core.task import Task
from wamprobe_jax.evaluation.collection import FAILED, PENDING, SCORED, ContextTable, ModelScores
from wamprobe_jax.evaluation.scoring import ERROR_METRICS
from wamprobe_jax.evaluation.signals.futures import MAX_PAIRED_BRANCHES
from wamprobe_jax.evaluation.summary.estimates import Column, Resampling, describe
from wamprobe_jax.evaluation.summary.suite_statistics import risk_curve, suite_estimate
from wamprobe_jax.evaluation.summary.verdicts import own_action_verdict, verdict

MAX_LISTED_FAILURES = 1000
Entries = list[dict[str, dict[str, Any]]]


def _at(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return values if len(rows) == len(values) else values[rows]


def _counted(entry: dict[str, Any], scores: ModelScores, metric: Metric, rows: np.ndarray) -> None:
    status = _at(scores.status, rows)
    entry["failed"] = failed = np.count_nonzero(status == FAILED)
    if metric.aggregation == "mean":
        entry["undefined"] = np.count_nonzero(status == SCORED) - entry["n"]
        if failed and metric.worst is not None:
            total = (entry["mean"] or 0) * entry["n"] + failed * metric.worst
            entry["worst_case_mean"] = total / (entry["n"] + failed)
    entry |= {"unit": scores.plan.unit(metric), "better": metric.better, "version": metric.version}


def _entries(
    models: Sequence[ModelScores], group: np.ndarray, resampling: Resampling, *, by_phase: bool
) -> Entries:
    """Each model's metrics over the contexts that `group` marks."""
    rows = np.flatnonzero(group)
    chosen = [[m for m in model.plan.metrics if m.by_phase or not by_phase] for model in models]
    means = [
        (model, metric)
        for model, metrics in zip(models, chosen, strict=True)
        for metric in metrics
        if metric.aggregation == "mean"
    ]
    columns: list[Column] = [
        functools.partial(_at, model.values[metric.name], rows) for model, metric in means
    ]
    intervals = resampling.of(rows).intervals(columns, [metric.range for _, metric in means])
    estimates = zip(columns, intervals, strict=True)
    entries: Entries = [{} for _ in models]
    for model, metrics, found in zip(models, chosen, entries, strict=True):
        for metric in metrics:
            if metric.aggregation == "mean":
                column, interval = next(estimates)
                described = describe(column())
                found[metric.name] = {"mean": described["mean"], **interval, **described}
            elif metric.aggregation != "timing":
                found[metric.name] = suite_estimate(model, metric, group, resampling)
            if metric.name in found:
                _counted(found[metric.name], model, metric, rows)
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
    resampling: Resampling,
    nulls: Callable[[], Sequence[dict[str, Any] | None]],
) -> dict[str, Any]:
    """`results[BENCHMARK]`. `nulls` waits for each model's test of action dependence."""
    contexts = table.contexts()
    everything = np.ones(table.size, bool)
    overall = _entries(models, everything, resampling, by_phase=False)
    for scores, entries in zip(models, overall, strict=True):
        _seed_spread(scores, entries)

    def breakdown(column: str) -> dict[str, Entries]:
        labels, by_phase = pc.unique(contexts[column]).to_pylist(), column == "phase"
        if len(labels) == 1 and not by_phase:
            return {labels[0]: overall}
        groups = {label: pc.equal(contexts[column], label).to_numpy() for label in labels}
        return {k: _entries(models, g, resampling, by_phase=by_phase) for k, g in groups.items()}

    breakdowns = {f"by_{column}": breakdown(column) for column in ("task", "split", "phase")}
    results = {}
    for index, (scores, null) in enumerate(zip(models, nulls(), strict=True)):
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
