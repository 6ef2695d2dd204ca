"""Paired comparisons between the models of one run."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from wamprobe_jax import stats
from wamprobe_jax.core.metric import Metric
from wamprobe_jax.evaluation.collection import ModelScores
from wamprobe_jax.evaluation.summary.estimates import Column, Range, Resampling


def difference_range(metric: Metric) -> Range:
    low, high = metric.range
    return (None, None) if low is None or high is None else (low - high, high - low)


def adjust(comparisons: Sequence[dict[str, Any]]) -> None:
    """Add `q`: Benjamini-Hochberg over the primary comparisons, and apart over the others."""
    for exploratory in (False, True):
        family = [row for row in comparisons if row["exploratory"] == exploratory]
        if family:
            adjusted = stats.benjamini_hochberg(np.array([row["p"] for row in family]))
            for row, q in zip(family, np.asarray(adjusted).tolist(), strict=True):
                row["q"] = q


def paired_estimates(
    differences: Sequence[Column], ranges: Sequence[Range], resampling: Resampling
) -> list[dict[str, Any] | None]:
    """Each column's mean, interval, Cohen's d_z and p-value, or None where it is all NaN."""
    intervals, estimates = resampling.intervals(differences, ranges), list[dict[str, Any] | None]()
    for column, interval, p in zip(
        differences, intervals, resampling.p_values(differences), strict=True
    ):
        values = column().astype(np.float64)
        values = values[~np.isnan(values)]
        if not len(values):
            estimates.append(None)
            continue
        spread = values.std(ddof=1) if len(values) > 1 else 0
        estimates.append(
            {
                "difference": values.mean(),
                "ci": interval["ci"],
                "effect_size": values.mean() / spread if spread else None,
                "n": len(values),
                "p": p,
            }
        )
    return estimates


def _difference(a: ModelScores, b: ModelScores, metric: Metric, size: int) -> np.ndarray:
    return (b.ranked(metric.name, metric.worst) - a.ranked(metric.name, metric.worst))[:size]


def compare_models(
    models: Sequence[ModelScores], size: int, resampling: Resampling, primary: Sequence[str]
) -> list[dict[str, Any]]:
    """b less a, for each pair of models and each metric that ranks them in the same unit."""
    pairs = [
        (a, b, metric)
        for a, b in itertools.combinations(models, 2)
        for metric in a.plan.metrics
        if metric.name in b.values
        and (metric.name in primary or (metric.better and metric.card.section != "auxiliary"))
        and a.plan.unit(metric) == b.plan.unit(metric)
    ]
    columns = [functools.partial(_difference, *pair, size) for pair in pairs]
    ranges = [difference_range(metric) for *_, metric in pairs]
    estimates = paired_estimates(columns, ranges, resampling)
    comparisons = [
        {
            "a": a.plan.situation.capabilities.name,
            "b": b.plan.situation.capabilities.name,
            "metric": metric.name,
            **estimate,
            "exploratory": metric.name not in primary,
        }
        for (a, b, metric), estimate in zip(pairs, estimates, strict=True)
        if estimate
    ]
    adjust(comparisons)
    return comparisons
