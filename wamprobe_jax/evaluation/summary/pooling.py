"""Statistics of sums that are pooled over contexts, with their intervals."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from wamprobe_jax.core.metric import Metric
from wamprobe_jax.core.registry import import_object
from wamprobe_jax.evaluation.collection import ModelScores
from wamprobe_jax.evaluation.signals import arguments
from wamprobe_jax.evaluation.signals.evidence import EVIDENCE
from wamprobe_jax.evaluation.summary.estimates import Resampling

Name = TypeVar("Name")
Sums = Mapping[str, np.ndarray]
Statistic = Callable[[Sums], np.ndarray]
"""From [R, ...] sums over contexts to [R] values. It may use only their ratios."""


class Pooled(NamedTuple):
    """A statistic of pooled sums, with the ends of its interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Evidence:
    """One model's rows of one comparison with the truth, and the contexts that they belong to."""

    contexts: np.ndarray
    rows: Sums

    @classmethod
    def of(cls, scores: ModelScores) -> dict[str, "Evidence"]:
        """A model's evidence in each space. Contexts with no valid step are left out."""
        batches = scores.rows.get(EVIDENCE, [])
        if not any(len(contexts) for contexts, _ in batches):
            return {}
        contexts = np.concatenate([contexts for contexts, _ in batches])
        names = batches[0][1]
        arrays = {name: np.concatenate([rows[name] for _, rows in batches]) for name in names}
        finite = [np.isfinite(x).reshape(len(x), -1).all(1) for x in arrays.values()]
        kept = np.flatnonzero(np.all(finite, axis=0))
        kept = kept[np.argsort(contexts[kept])]
        if not len(kept):
            return {}
        spaces: dict[str, dict[str, np.ndarray]] = {}
        for name, array in arrays.items():
            space, _, key = name.partition("/")
            spaces.setdefault(space, {})[key] = array[kept].astype(np.float64)
        return {space: cls(contexts[kept], rows) for space, rows in spaces.items()}

    @functools.cached_property
    def totals(self) -> Sums:
        return {name: array.sum(0, keepdims=True) for name, array in self.rows.items()}

    @np.errstate(all="ignore")
    def value(self, statistic: Statistic) -> float:
        """The statistic of the sums over all contexts."""
        return float(statistic(self.totals)[0])

    @np.errstate(all="ignore")
    def influence(self, statistic: Statistic) -> np.ndarray:
        """The jackknife's pseudo-values, whose mean varies as the statistic does."""
        totals = self.totals
        without_each = statistic({name: totals[name] - x for name, x in self.rows.items()})
        return (len(self.contexts) - 1) * (self.value(statistic) - without_each)


def pseudo_values(scores: ModelScores, metric: Metric, group: np.ndarray) -> np.ndarray:
    """A value for each context, whose mean over `group` is the metric of that group's sums.

    They are the jackknife's, so intervals and paired tests treat them as any other column.
    """
    values, signals = np.full(len(scores.status), np.nan, np.float32), arguments(metric.inputs)
    if not scores.sums.keys() >= set(signals.values()):
        return values
    sums = {argument: scores.sums[name] for argument, name in signals.items()}
    has_sums = np.all([~np.isnan(array[: len(group), 0]) for array in sums.values()], axis=0)
    rows = np.flatnonzero(group & has_sums)
    evidence = Evidence(
        rows, {name: array[rows].astype(np.float64) for name, array in sums.items()}
    )

    def statistic(totals: Sums) -> np.ndarray:
        result = import_object(metric.kernel)(**totals)
        return getattr(result, metric.output) if metric.output else result

    value, influence = evidence.value(statistic), evidence.influence(statistic)
    if (is_sole := np.isnan(influence)).any():
        # It rests on one context, as a column with one value does.
        values[rows[is_sole.argmax()]] = value
    elif len(rows):
        values[rows] = value + (influence - influence.mean())
    return values


def pooled(
    wanted: Mapping[Name, tuple[Evidence, Statistic]], sampled: np.ndarray, resampling: Resampling
) -> dict[Name, Pooled]:
    """Each statistic with its interval, which is NaN where it rests on a single context."""
    positions, columns = np.flatnonzero(sampled), {}
    for name, (evidence, statistic) in wanted.items():
        influence = evidence.influence(statistic)
        columns[name] = np.full(len(positions), np.nan, np.float32)
        if len(influence) > 1 and np.isfinite(influence).all():
            columns[name][np.searchsorted(positions, evidence.contexts)] = influence
    estimates = resampling._replace(clusters=resampling.clusters_at(positions)).estimates(columns)
    values = {name: evidence.value(statistic) for name, (evidence, statistic) in wanted.items()}
    return {
        name: Pooled(
            value, value + estimates[name].margins.below, value + estimates[name].margins.above
        )
        for name, value in values.items()
    }
