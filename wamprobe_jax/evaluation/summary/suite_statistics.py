"""Statistics of a whole suite, which are no mean of per-context values."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from wamprobe_jax.core.metric import Metric
from wamprobe_jax.core.registry import import_object
from wamprobe_jax.evaluation.collection import ModelScores
from wamprobe_jax.evaluation.summary.estimates import Resampling
from wamprobe_jax.metrics import risk_coverage
from wamprobe_jax.metrics.dependence_null import pattern_test
from wamprobe_jax.programs import Program
from wamprobe_jax.stats.blocks import Budget, budgeted, gathered_chunk_size
from wamprobe_jax.stats.general_bootstrap import statistic_interval
from wamprobe_jax.stats.inputs import as_key
from wamprobe_jax.stats.units import Units, sampling_units
from wamprobe_jax.storage.summary_types import ActionNull, Curve

_risk_coverage = Program(risk_coverage)
_CURVE_POINTS = 50


def _rows(
    scores: ModelScores, metric: Metric, group: np.ndarray
) -> tuple[np.ndarray, list[np.ndarray]]:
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


@budgeted
def _suite_intervals(
    key: jax.Array,
    samples: Sequence[tuple[list[jax.Array], Units | None]],
    *,
    kernels: tuple[Callable[..., jax.Array], ...],
    resamples: int,
    confidence: float,
    budget: Budget,
) -> list[tuple[Any, ...]]:
    """Each kernel's value on its sample, and the ends of an interval if the sample has units."""
    fixed: Any = {"resamples": resamples, "confidence": confidence, "method": "percentile"}

    def interval(kernel: Callable[..., jax.Array], inputs: list[jax.Array], units: Units) -> Any:
        size = gathered_chunk_size(sum(array.size for array in inputs), budget)
        options = {"statistic": kernel, "weighted": False, "chunk_size": size}
        return statistic_interval(key, inputs, units, None, **fixed, **options)[:3]

    return [
        interval(kernel, inputs, units) if units else (kernel(*inputs), np.nan, np.nan)
        for kernel, (inputs, units) in zip(kernels, samples, strict=True)
    ]


def suite_estimates(
    scores: ModelScores, metrics: Sequence[Metric], group: np.ndarray, resampling: Resampling
) -> dict[str, dict[str, Any]]:
    """An entry for each metric, whose `mean` is the statistic, with a percentile interval."""
    entries, samples, kernels = dict[str, dict[str, Any]](), {}, []
    for metric in metrics:
        contexts, inputs = _rows(scores, metric, group)
        entries[metric.name] = {"mean": None, "ci": [None, None], "n": len(np.unique(contexts))}
        if len(contexts) > 1:
            units = sampling_units(len(contexts), resampling.clusters_at(contexts))
            # Resamples of unequal episodes differ in size, which these kernels cannot take.
            has_interval = metric.aggregation == "rows" and units.are_equal
            has_interval &= not resampling.is_sequential
            if has_interval or metric.kernel.startswith("wamprobe_jax."):
                samples[metric.name] = inputs, units if has_interval else None
                kernels.append(import_object(metric.kernel))
            else:  # A plug-in's kernel may be any Python.
                entries[metric.name]["mean"] = float(import_object(metric.kernel)(*inputs))
    if samples:
        intervals = _suite_intervals(
            as_key(resampling.seed),
            list(samples.values()),
            kernels=tuple(kernels),
            resamples=resampling.resamples,
            confidence=resampling.confidence,
        )
        for name, (value, *ends) in zip(samples, jax.device_get(intervals), strict=True):
            entries[name] |= {"mean": value, "ci": ends}
    return entries


def risk_curve(scores: ModelScores, group: np.ndarray) -> Curve | None:
    """The error among the most confident contexts, by their share, if the model has that metric."""
    metric = next((m for m in scores.plan.metrics if m.name == "calibration_risk_area"), None)
    contexts, inputs = _rows(scores, metric, group) if metric else ((), ())
    if metric is None or len(contexts) < 2:
        return None
    counts = np.unique(np.linspace(1, len(contexts), _CURVE_POINTS).round().astype(int))
    risks = np.asarray(_risk_coverage(*inputs))[counts - 1]
    return {
        "coverage": (counts / len(contexts)).tolist(),
        "risk": risks.tolist(),
        "unit": scores.plan.unit(metric),
    }


def action_nulls(
    models: Sequence[ModelScores], sampled: np.ndarray, seed: int, permutations: int
) -> list[ActionNull | None]:
    """Each model's test of action dependence. Those with the same steps share the permutations."""
    contexts, tests = np.flatnonzero(sampled), dict[int, ActionNull]()
    groups: dict[tuple[int, ...], list[int]] = {}
    for index, model in enumerate(models):
        if model.patterns:
            groups.setdefault(model.plan.setup.steps, []).append(index)
    for group in groups.values():
        shape = (len(contexts), *models[group[0]].patterns[0][1].shape[1:])
        actions = np.zeros(shape, np.float32)
        futures = np.full((len(group), *shape), np.nan, np.float32)
        for of_model, index in zip(futures, group, strict=True):
            for rows, action_pattern, future_pattern in models[index].patterns:
                places = np.searchsorted(contexts, rows)
                actions[places], of_model[places] = action_pattern, future_pattern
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
