"""Statistics of a whole suite, which are no mean of per-context values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from wamprobe_jax import metrics, stats
from wamprobe_jax.core.metric import Metric
from wamprobe_jax.core.registry import import_object
from wamprobe_jax.evaluation.collection import ModelScores
from wamprobe_jax.evaluation.summary.estimates import Resampling
from wamprobe_jax.metrics.dependence_null import pattern_test

_CURVE_POINTS = 50


def _rows(scores: ModelScores, metric: Metric, group: np.ndarray) -> tuple[np.ndarray, list[Any]]:
    """The contexts of a group that have finite rows, and the kernel's arguments for them."""
    batches = scores.rows[metric.name]
    if not batches:
        return np.zeros(0, int), []
    contexts = np.concatenate([rows for rows, _ in batches])
    inputs = [np.concatenate([batch[key] for _, batch in batches]) for key in batches[0][1]]
    # Resamples follow the rows' order, which must not be that in which the hosts finished.
    order = np.argsort(contexts)
    contexts, inputs = contexts[order], [array[order] for array in inputs]
    if metric.aggregation == "pooled":
        contexts = np.repeat(contexts, inputs[0].shape[1])
        inputs = [array.reshape(len(contexts), -1) for array in inputs]
    kept = group[contexts]
    for array in inputs:
        kept = kept & np.isfinite(array).all(tuple(range(1, array.ndim)))
    return contexts[kept], [array[kept] for array in inputs]


def suite_estimate(
    scores: ModelScores, metric: Metric, group: np.ndarray, resampling: Resampling
) -> dict[str, Any]:
    """`mean` holds the statistic. Its interval is a percentile bootstrap of whole contexts."""
    contexts, inputs = _rows(scores, metric, group)
    entry: dict[str, Any] = {"mean": None, "ci": [None, None], "n": len(np.unique(contexts))}
    if len(contexts) < 2:
        return entry
    kernel = import_object(metric.kernel)
    entry["mean"] = float(kernel(*inputs))
    clusters = resampling.of(contexts).clusters
    # Resamples of unequal episodes differ in size, which these kernels cannot take.
    is_even = clusters is None or np.ptp(np.unique(clusters, return_counts=True)[1]) == 0
    if metric.aggregation == "rows" and is_even:
        result = stats.bootstrap_statistic(
            resampling.seed,
            kernel,
            *inputs,
            resamples=resampling.resamples,
            confidence=resampling.confidence,
            method="percentile",
            clusters=clusters,
        )
        entry["ci"] = [float(result.low), float(result.high)]
    return entry


def risk_curve(scores: ModelScores, group: np.ndarray) -> dict[str, Any] | None:
    metric = next((m for m in scores.plan.metrics if m.name == "calibration_risk_area"), None)
    contexts, inputs = _rows(scores, metric, group) if metric else ((), ())
    if metric is None or len(contexts) < 2:
        return None
    counts = np.unique(np.linspace(1, len(contexts), _CURVE_POINTS).round().astype(int))
    risks = np.asarray(metrics.risk_coverage(*inputs))[counts - 1]
    return {"coverage": counts / len(contexts), "risk": risks, "unit": scores.plan.unit(metric)}


def action_nulls(
    models: Sequence[ModelScores], sampled: np.ndarray, seed: int, permutations: int
) -> list[dict[str, Any] | None]:
    """Each model's test of action dependence. Those with the same steps share the permutations."""
    contexts, tests = np.flatnonzero(sampled), dict[int, dict[str, Any]]()
    groups: dict[tuple[int, ...], list[int]] = {}
    for index, model in enumerate(models):
        if model.patterns:
            groups.setdefault(model.plan.situation.steps, []).append(index)
    for group in groups.values():
        shape = (len(contexts), *models[group[0]].patterns[0][1].shape[1:])
        actions = np.zeros(shape, np.float32)
        futures = np.full((len(group), *shape), np.nan, np.float32)
        for own, index in zip(futures, group, strict=True):
            for rows, action_pattern, future_pattern in models[index].patterns:
                places = np.searchsorted(contexts, rows)
                actions[places], own[places] = action_pattern, future_pattern
        key = np.array([1, seed], np.uint32)
        test = pattern_test(key, actions, futures, permutations=permutations)
        statistic, _, effect, p_value = map(np.asarray, test)
        counts = (~np.isnan(futures).any((2, 3))).sum(1)
        for position in np.flatnonzero(counts):
            tests[group[position]] = {
                "statistic": float(statistic[position]),
                "effect": float(effect[position]),
                "p_value": float(p_value[position]),
                "n": int(counts[position]),
                "permutations": permutations,
            }
    return [tests.get(index) for index in range(len(models))]
