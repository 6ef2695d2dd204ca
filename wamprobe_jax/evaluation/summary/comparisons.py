"""Paired comparisons between the models of one run."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax import stats
from wamprobe_jax.core.metric import Metric
from wamprobe_jax.evaluation.collection import ModelScores
from wamprobe_jax.evaluation.summary.columns import Column, Pair
from wamprobe_jax.evaluation.summary.estimates import Estimate, Range


class Contrast(NamedTuple):
    """b less a, in one metric."""

    a: ModelScores
    b: ModelScores
    metric: Metric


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


def paired_fields(estimate: Estimate, limits: Range) -> dict[str, Any] | None:
    """A difference's mean, interval, Cohen's d_z and p-value, or None if it has no value."""
    found = estimate.description
    if not found.n:
        return None
    return {
        "difference": found.mean,
        "ci": estimate.interval(limits),
        "effect_size": found.mean / found.sd if found.varies else None,
        "n": found.n,
        "p": estimate.p_value,
    }


def contrasts_of(models: Sequence[ModelScores], primary: Sequence[str]) -> list[Contrast]:
    """Each pair of models in each metric that ranks them in the same unit."""
    return [
        Contrast(a, b, metric)
        for a, b in itertools.combinations(models, 2)
        for metric in a.plan.metrics
        if metric.name in b.values
        and (metric.name in primary or (metric.better and metric.card.section != "auxiliary"))
        and a.plan.unit(metric) == b.plan.unit(metric)
    ]


def ranked_pairs(contrasts: Sequence[Contrast], size: int) -> list[Pair]:
    """The two columns of each contrast, with failed contexts at the metric's worst."""

    @functools.cache
    def column(scores: ModelScores, name: str, worst: float | None) -> Column:
        return lambda: scores.ranked(name, worst)[:size]

    return [
        (column(a, metric.name, metric.worst), column(b, metric.name, metric.worst))
        for a, b, metric in contrasts
    ]


def comparison_rows(
    contrasts: Sequence[Contrast], estimates: Sequence[Estimate], primary: Sequence[str]
) -> list[dict[str, Any]]:
    """The rows of `comparisons.json`."""
    rows = [
        {
            "a": a.plan.situation.capabilities.name,
            "b": b.plan.situation.capabilities.name,
            "metric": metric.name,
            **fields,
            "exploratory": metric.name not in primary,
        }
        for (a, b, metric), estimate in zip(contrasts, estimates, strict=True)
        if (fields := paired_fields(estimate, difference_range(metric)))
    ]
    adjust(rows)
    return rows
