"""Paired comparisons between the models of one run."""

import itertools
import logging
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax.core.metric import Metric
from wamprobe_jax.evaluation.collection import ModelScores
from wamprobe_jax.evaluation.summary.columns import Column
from wamprobe_jax.evaluation.summary.estimates import Estimate, Range
from wamprobe_jax.stats import corrections

log = logging.getLogger(__name__)
_CORRECTION: corrections.Correction = "benjamini-hochberg"
_LEVEL = 0.05


class Contrast(NamedTuple):
    """The model b less the model a, in one metric."""

    a: str
    b: str
    metric: str
    limits: Range


def difference_range(metric: Metric) -> Range:
    """The range of a difference between two values of this metric."""
    low, high = metric.range
    return (None, None) if low is None or high is None else (low - high, high - low)


def adjust(comparisons: Sequence[dict[str, Any]], resamples: int) -> None:
    """Add `q`: Benjamini-Hochberg over the primary comparisons, and apart over the others."""
    for exploratory in (False, True):
        family = [row for row in comparisons if row["exploratory"] == exploratory]
        if family:
            p = np.array([row["p"] for row in family])
            adjusted = corrections.adjusted(p, _CORRECTION)
            for row, q in zip(family, adjusted.tolist(), strict=True):
                row["q"] = q
            short = corrections.shortage(p, adjusted, _CORRECTION, _LEVEL)
            # An exact test of a few pairs stops at 2 / resamples or above, and more would not help.
            if short and short.floor < 1.5 / resamples:
                log.warning("%s Raise --bootstrap.", short.describe(_CORRECTION, _LEVEL))


def contrast_columns(
    models: Mapping[str, ModelScores],
    primary: Sequence[str],
    withheld: Collection[tuple[str, str]] = (),
) -> dict[Contrast, Column]:
    """Each pair of models in each metric that ranks them in the same unit.

    `withheld` names the models and metrics to leave out.
    """
    ranked = {
        (name, metric.name): model.ranked(metric.name, metric.worst)
        for name, model in models.items()
        for metric in model.plan.metrics
        if metric.name in model.values
        and (name, metric.name) not in withheld
        and (metric.name in primary or (metric.better and metric.card.section != "auxiliary"))
    }
    return {
        Contrast(a, b, m.name, difference_range(m)): (ranked[a, m.name], ranked[b, m.name])
        for a, b in itertools.combinations(models, 2)
        for m in models[a].plan.metrics
        if (a, m.name) in ranked
        and (b, m.name) in ranked
        and models[a].plan.unit(m) == models[b].plan.unit(m)
    }


def comparison_rows(
    estimates: Mapping[Contrast, Estimate], primary: Sequence[str], resamples: int
) -> list[dict[str, Any]]:
    """The rows of `comparisons.json`."""
    rows = [
        {"a": a, "b": b, "metric": metric, **fields, "exploratory": metric not in primary}
        for (a, b, metric, limits), estimate in estimates.items()
        if (fields := estimate.paired_fields(limits))
    ]
    adjust(rows, resamples)
    return rows
