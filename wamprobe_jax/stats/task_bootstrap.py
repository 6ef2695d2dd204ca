"""The bootstrap of runs within tasks, for any statistic of `[runs, tasks, ...]` scores."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from wamprobe_jax.placement import is_traced
from wamprobe_jax.stats import aggregates
from wamprobe_jax.stats.general_bootstrap import StatisticResult, resampled_interval
from wamprobe_jax.stats.inputs import Alternative, Array, Key
from wamprobe_jax.stats.intervals import Method
from wamprobe_jax.stats.units import Units

_WEIGHTED = (
    aggregates.aggregate_iqm,
    aggregates.aggregate_mean,
    aggregates.aggregate_median,
    aggregates.optimality_gap,
    aggregates.performance_profile,
    aggregates.probability_of_improvement,
)


def stratified_bootstrap(
    key: Key,
    statistic: Callable[..., jax.Array],
    *scores: ArrayLike,
    args: tuple = (),
    resamples: int = 2000,
    confidence: float = 0.95,
    method: Method = "percentile",
    bounds: Any = None,
    weighted: bool = False,
    chunk_size: int | None = None,
    alternative: Alternative = "two-sided",
    replicates: bool = False,
) -> StatisticResult:
    """An interval for `statistic(*scores, *args)`, from resampling the runs of each task.

    Each of `scores` is one algorithm's `[runs, tasks, ...]`, and is resampled by itself. A run that
    is all NaN is missing, and stays so in its place. The interval speaks for these tasks and not
    for new ones. The other options are those of `bootstrap_statistic`.

    Args:
        statistic: `aggregate_iqm`, `probability_of_improvement` and so on, or any JAX function.
        args: Further numbers or arrays for it, such as the thresholds of `performance_profile`.
        weighted: Call it with `weights[runs, tasks]`, or a tuple of them for several algorithms,
            instead of gathering runs. The built-in statistics are always called this way.

    >>> scores = np.random.default_rng(0).random((10, 26))
    >>> result = stratified_bootstrap(0, aggregates.aggregate_iqm, scores)
    >>> bool(0.45 < result.low < result.estimate < result.high < 0.65)
    True
    """
    if not callable(statistic) or not scores:
        raise ValueError("Call this as stratified_bootstrap(key, statistic, scores, ...).")
    if not isinstance(args, tuple):
        raise ValueError("`args` must be a tuple, such as `args=(thresholds,)`.")
    tables = tuple(map(aggregates.as_scores, scores))
    return resampled_interval(
        key,
        _OnTables(statistic, tuple(table.shape for table in tables)),
        tuple(table.reshape(-1, *table.shape[2:]) for table in tables),
        tuple(map(_runs_within_tasks, tables)),
        args=tuple(np.asarray(arg) if isinstance(arg, list) else arg for arg in args),
        weighted=weighted or statistic in _WEIGHTED,
        resamples=resamples,
        confidence=confidence,
        method=method,
        bounds=bounds,
        chunk_size=chunk_size,
        alternative=alternative,
        replicates=replicates,
    )


@dataclasses.dataclass(frozen=True)
class _OnTables:
    """A statistic of tables, as one of their flattened runs. Equal ones share a program."""

    statistic: Callable[..., jax.Array]
    shapes: tuple[tuple[int, ...], ...]

    def __call__(self, *arrays: jax.Array, weights: tuple | None = None) -> jax.Array:
        tables, args = map(jnp.reshape, arrays, self.shapes), arrays[len(self.shapes) :]
        if weights is None:
            return self.statistic(*tables, *args)
        each = tuple(map(jnp.reshape, weights, (shape[:2] for shape in self.shapes)))
        return self.statistic(*tables, *args, weights=each if len(each) > 1 else each[0])


def _runs_within_tasks(scores: Array) -> Units:
    """Each task's runs as a stratum. A missing run is one of its own, and so is never replaced."""
    xp: Any = jnp if is_traced(scores) else np
    runs, tasks = scores.shape[:2]
    is_present = ~xp.isnan(xp.asarray(scores).reshape(runs, tasks, -1)).all(2)
    sizes = is_present.sum(0)[:, None]
    if xp is np and not sizes.all():
        raise ValueError(
            f"Task {sizes.argmin()} has no score. Leave that task out for every algorithm."
        )
    # A task's units are adjacent, and those that are present come first.
    first, place = runs * np.arange(tasks)[:, None], np.arange(runs)[None]
    rank = xp.argsort(xp.argsort(~is_present, axis=0, stable=True), axis=0)
    starts = first + xp.where(place < sizes, 0, place)
    fields = (rank + first.T, starts, xp.where(place < sizes, sizes, 1))
    return Units(runs * tasks, *(field.ravel().astype(np.int32) for field in fields))
