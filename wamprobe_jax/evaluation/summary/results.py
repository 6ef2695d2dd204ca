"""From one benchmark's per-context scores to its part of `summary.json`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wamprobe_jax.catalog.metrics import ERROR_METRICS
from wamprobe_jax.core.hashing import plain
from wamprobe_jax.core.metric import Metric
from wamprobe_jax.core.suite import BenchmarkInfo, repeats
from wamprobe_jax.core.task import Task
from wamprobe_jax.evaluation.collection import FAILED, PENDING, SCORED, ContextTable, ModelScores
from wamprobe_jax.evaluation.signals.futures import MAX_PAIRED_BRANCHES
from wamprobe_jax.evaluation.summary.estimates import Estimate, Resampling
from wamprobe_jax.evaluation.summary.judging import VerdictTests, has_arm
from wamprobe_jax.evaluation.summary.pooling import pseudo_values
from wamprobe_jax.evaluation.summary.suite_statistics import risk_curve, suite_estimates
from wamprobe_jax.evaluation.summary.verdicts import WARNING
from wamprobe_jax.evaluation.trained_on import elsewhere, with_elsewhere
from wamprobe_jax.storage import summary_types as stored

MAX_LISTED_FAILURES = 1000
Models = Mapping[str, ModelScores]
Entries = dict[str, stored.Estimates]
"""By model, then by metric."""


def _metrics(model: ModelScores, by_phase: bool) -> list[Metric]:
    return [metric for metric in model.plan.metrics if metric.by_phase or not by_phase]


def mean_columns(
    models: Models, group: np.ndarray | None = None, *, by_phase: bool = False
) -> dict[tuple[str, str], np.ndarray]:
    """The per-context values of each model and metric. A `group` pools only its own sums."""

    def column(model: ModelScores, metric: Metric) -> np.ndarray:
        if group is not None and metric.aggregation == "sums":
            return pseudo_values(model, metric, group)
        return model.values[metric.name]

    return {
        (name, metric.name): column(model, metric)
        for name, model in models.items()
        for metric in _metrics(model, by_phase)
        if metric.has_context_values
    }


def _entries(
    models: Models,
    group: np.ndarray,
    estimates: Mapping[Any, Estimate],
    resampling: Resampling,
    *,
    by_phase: bool = False,
) -> Entries:
    """The metrics over the contexts that `group` marks, given estimates of `mean_columns`."""
    entries: dict[str, dict[str, Any]] = {name: {} for name in models}
    for name, model in models.items():
        status = model.status[: len(group)]
        failed, scored = (np.count_nonzero(group & (status == code)) for code in (FAILED, SCORED))
        metrics = [m for m in _metrics(model, by_phase) if m.aggregation != "timing"]
        of_suite = [m for m in metrics if not m.has_context_values]
        whole = suite_estimates(model, of_suite, group, resampling)
        for metric in metrics:
            if metric.has_context_values:
                entry = estimates[name, metric.name].fields(metric.range)
                if metric.aggregation == "sums":
                    # Pseudo-values are no scores of single contexts.
                    entry = {key: entry[key] for key in ("mean", "ci", "degenerate", "n")}
                entry |= {"failed": failed, "undefined": scored - entry["n"]}
                if failed and metric.worst is not None:
                    total = (entry["mean"] or 0) * entry["n"] + failed * metric.worst
                    entry["worst_case_mean"] = total / (entry["n"] + failed)
            else:
                entry = whole[metric.name] | {"failed": failed}
            entry |= {"unit": model.plan.unit(metric), "better": metric.better}
            version = metric.version_for(model.plan.setup.future)
            entries[name][metric.name] = entry | {"version": version}
    return plain(entries)


def _seed_spread(scores: ModelScores, entries: stored.Estimates) -> None:
    """Add the variation between seeds to these entries. Their `sd` is between contexts."""
    total = scores.total()
    for name, sums in total["seed_sums"].items():
        if count := entries[name]["n"]:
            entries[name]["seeds"] = {
                "means": (sums / count).tolist(),
                "sd": float(np.std(sums / count, ddof=1)),
                "sd_within_context": float(np.sqrt(total["seed_variance"][name] / count)),
            }


def _withhold(tests: VerdictTests, groups: Sequence[stored.Estimates]) -> None:
    """Empty the entries that would describe a blind readout, and not the model."""
    for metric in tests.scores.plan.metrics:
        reason = tests.withheld(metric)
        if not reason:
            continue
        for entries in groups:
            if entry := entries.get(metric.name):
                entries[metric.name] = {
                    "mean": None,
                    "ci": [None, None],
                    "n": 0,
                    "failed": entry["failed"],
                    "unit": entry["unit"],
                    "better": entry["better"],
                    "version": entry["version"],
                    "withheld": reason,
                }


def _failures(
    scores: ModelScores, table: ContextTable, ids: pa.ChunkedArray
) -> list[stored.Failure]:
    failures = sorted([*scores.failures.items(), *table.unstable.items()])
    return [
        {"context_id": ids[row].as_py(), "kind": failure.kind, "message": failure.message}
        for row, failure in failures[:MAX_LISTED_FAILURES]
    ]


def _curves(tests: VerdictTests, everything: np.ndarray) -> dict[stored.CurveName, stored.Curve]:
    """The model's risk by coverage and its error by step, where it has them."""
    scores = tests.scores
    curves: dict[stored.CurveName, stored.Curve] = {}
    if risk := risk_curve(scores, everything):
        curves["risk_coverage"] = risk
    errors = scores.total()["errors"]
    metric = next((m for m in scores.plan.metrics if m.name in ERROR_METRICS), None)
    if errors and errors["counts"].any() and metric and not tests.withheld(metric):
        means = errors["sums"] / np.where(errors["counts"], errors["counts"], np.nan)
        curves["error"] = {
            "metric": metric.name,
            "unit": scores.plan.unit(metric),
            "steps": list(scores.plan.setup.steps),
            "mean": means.tolist(),
        }
    return curves


def model_results(
    table: ContextTable,
    models: Models,
    estimates: Mapping[Any, Estimate],
    nulls: Sequence[stored.ActionNull | None],
    all_tests: Sequence[VerdictTests],
    resampling: Resampling,
) -> dict[str, stored.ModelResult]:
    """Each model's part of the summary, from the estimates of `mean_columns` and nulls of `ads`."""
    contexts = table.contexts()
    everything = np.ones(table.size, bool)
    overall = _entries(models, everything, estimates, resampling)

    def within(column: str, label: str) -> Entries:
        group, by_phase = pc.equal(contexts[column], label).to_numpy(), column == "phase"
        if group.all() and not by_phase:
            return overall
        columns = mean_columns(models, group, by_phase=by_phase)
        of_group = resampling.estimates(columns, np.flatnonzero(group))
        return _entries(models, group, of_group, resampling, by_phase=by_phase)

    breakdowns = {
        column: {label: within(column, label) for label in pc.unique(contexts[column]).to_pylist()}
        for column in ("task", "split", "phase")
    }

    def broken_down(column: str, model: str) -> dict[str, stored.Estimates]:
        groups = breakdowns[column].items()
        return {label: entries[model] for label, entries in groups if entries[model]}

    results: dict[str, stored.ModelResult] = {}
    for (name, scores), null, tests in zip(models.items(), nulls, all_tests, strict=True):
        setup, metrics = scores.plan.setup, overall[name]
        _seed_spread(scores, metrics)
        parts = (entries[name] for groups in breakdowns.values() for entries in groups.values())
        _withhold(tests, [metrics, *parts])
        trained = elsewhere(setup.capabilities, table.info)
        results[name] = {
            "verdict": plain(with_elsewhere(tests.verdict(metrics, null), trained)),
            "future": setup.future,
            "privileged": setup.capabilities.privileged,
            "samples": setup.samples,
            "states_from": setup.states_from,
            "scores_from": setup.scores_from,
            "metrics": metrics,
            "by_task": broken_down("task", name),
            "by_split": broken_down("split", name),
            "by_phase": broken_down("phase", name),
            "action_null": null,
            "curves": _curves(tests, everything),
            "efficiency": scores.efficiency,
            "skipped": scores.plan.skipped,
            "failures": _failures(scores, table, contexts["context_id"]),
            "failure_count": len(scores.failures) + len(table.unstable),
            "pending": int((scores.status == PENDING).sum()),
        }
    return plain(results)


def describe_tasks(
    tasks: Sequence[Task], holds: Sequence[str] = ()
) -> dict[str, stored.TaskRecord]:
    """Each task's record in a summary. `holds` names the arrays of its benchmark."""

    def without_formula(task: Task) -> list[str]:
        has_own = {
            "reward": "rewards" in holds or ("returns" in holds and not task.reward),
            "success": "successes" in holds and not task.success,
        }
        return [name for name, is_own in has_own.items() if is_own]

    return {
        task.name: {
            "hash": task.hash,
            "reward": task.reward,
            "success": {**plain(task.success), "hash": task.success.hash} if task.success else None,
            "has_arm": has_arm(task),
            "own": without_formula(task),
        }
        for task in tasks
    }


def describe_benchmark(
    info: BenchmarkInfo, table: ContextTable, *, clustered: bool
) -> stored.BenchmarkRecord:
    """A benchmark's record in the summary, with the notes on how it was scored."""
    notes = [*(WARNING + text for text in table.variety.warnings()), *info.notes]
    if not repeats(info.recipe):
        notes.append("Its simulator does not repeat exactly, so nothing is cached or resumed.")
    if info.branches > MAX_PAIRED_BRANCHES:
        notes.append(f"All-pairs metrics use the first {MAX_PAIRED_BRANCHES} branches.")
    if not table.null_sampled.all():
        notes.append(f"The null of ads uses {table.null_sampled.sum():,} evenly spaced contexts.")
    if not table.sampled.all():
        notes.append(f"Whole-suite statistics use {table.sampled.sum():,} evenly spaced contexts.")
    return plain(
        stored.BenchmarkRecord(
            {
                "identity": info.identity,
                "contexts": info.contexts,
                "branches": info.branches,
                "horizon": info.horizon,
                "splits": list(info.splits),
                "tasks": describe_tasks(info.tasks, info.holds),
                "resampled_by": "episode" if clustered else "context",
                "weighted_by": "context",
                "recipe": dict(info.recipe),
                "notes": notes,
            }
        )
    )
