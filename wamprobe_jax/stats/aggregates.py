"""Summaries of an algorithm's scores over several runs of several tasks, as RL papers report them.

The definitions are those of rliable (Agarwal, Schwarzer, Castro, Courville and Bellemare, 2021).
Scores are `[runs, tasks, ...]`, and further axes, such as training steps, are kept. NaN marks a
run that a task lacks. Every task weighs the same however many runs it has, and a task with none
makes the result NaN. `weights[runs, tasks]` says how many times each run occurs.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from wamprobe_jax.stats import inputs
from wamprobe_jax.stats.digits import is_beyond_float32, precisely
from wamprobe_jax.stats.inputs import Array


def as_scores(scores: ArrayLike, name: str = "scores") -> Array:
    """Check that scores are `[runs, tasks, ...]` real numbers, and return them as an array."""
    array = inputs.as_array(scores, name, ranks=None)
    if array.ndim < 2:
        raise ValueError(
            f"`{name}` must be [runs, tasks], not {array.shape}. One task is `{name}[:, None]`."
        )
    if (cells := array.shape[0] * array.shape[1]) > inputs.MAX_ROWS:
        raise ValueError(f"`{name}` has {cells:,} runs, and the limit is {inputs.MAX_ROWS:,}.")
    return array


def aggregate_mean(scores: ArrayLike, *, weights: Any = None) -> jax.Array:
    """The mean over tasks of each task's mean, for `[runs, tasks, ...]` scores.

    >>> float(aggregate_mean([[0.0, 1.0], [float("nan"), 3.0]]))
    1.0
    """
    return _computed(_mean, [as_scores(scores)], [weights])


def aggregate_median(scores: ArrayLike, *, weights: Any = None) -> jax.Array:
    """The median over tasks of each task's mean, for `[runs, tasks, ...]` scores.

    >>> float(aggregate_median([[0.0, 1.0, 9.0], [0.0, 3.0, 9.0]]))
    2.0
    """
    return _computed(_median, [as_scores(scores)], [weights])


def aggregate_iqm(scores: ArrayLike, *, weights: Any = None) -> jax.Array:
    """The interquartile mean of all n of the `[runs, tasks, ...]` scores, as rliable defines it.

    The lowest and highest `n // 4` are dropped. `interquartile_mean` drops exactly a quarter, so
    the two differ unless 4 divides n.

    >>> float(aggregate_iqm([[0.0, 1.0, 2.0], [3.0, 10.0, 100.0]]))
    4.0
    """
    return _computed(_trimmed_mean, [as_scores(scores)], [weights])


def optimality_gap(scores: ArrayLike, target: Any = 1.0, *, weights: Any = None) -> jax.Array:
    """How far `[runs, tasks, ...]` scores fall short of `target` on average. Excess counts as 0.

    >>> float(optimality_gap([[0.5, 7.0]]))
    0.25
    """
    if jnp.ndim(target):
        raise ValueError("`target` must be one number. Normalise the tasks' scores to share it.")
    return _computed(_gap, [as_scores(scores)], [weights], target)


def performance_profile(
    scores: ArrayLike, thresholds: ArrayLike, *, weights: Any = None
) -> jax.Array:
    """`[thresholds, ...]` shares of the `[runs, tasks, ...]` scores that lie above each threshold.

    >>> performance_profile([[0.0, 1.0], [2.0, 3.0]], [0.0, 2.0]).tolist()
    [0.75, 0.25]
    """
    thresholds = inputs.as_array(thresholds, "thresholds", ranks=(1,))
    return _computed(_profile, [as_scores(scores)], [weights], thresholds)


def probability_of_improvement(x: ArrayLike, y: ArrayLike, *, weights: Any = None) -> jax.Array:
    """The chance that a run of `x` beats a run of `y` on a random task. A tie counts as half.

    Both are `[runs, tasks, ...]`, and may differ in their runs. `weights` is a pair.

    >>> float(probability_of_improvement([[1.0], [3.0]], [[0.0], [1.0]]))
    0.875
    """
    x, y = as_scores(x, "x"), as_scores(y, "y")
    if x.shape[1:] != y.shape[1:]:
        raise ValueError(f"`x` and `y` may differ only in runs, but have {x.shape} and {y.shape}.")
    return _computed(_improvement, [x, y], [None, None] if weights is None else weights)


def _computed(kernel: Callable, tables: list[Array], weights: Any, *args: Any) -> jax.Array:
    """Check the weights, and run a kernel in the precision that the scores need."""
    weights = [None if copies is None else inputs.as_array(copies, "weights") for copies in weights]
    for table, copies in zip(tables, weights, strict=True):
        if copies is not None and copies.shape != table.shape[:2]:
            raise ValueError(f"`weights` must have shape {table.shape[:2]}, not {copies.shape}.")
    in_float64 = any(is_beyond_float32(table.reshape(-1, *table.shape[2:])) for table in tables)
    return precisely(lambda *scores: _per_column(kernel, scores, weights, args), tables, in_float64)


@jax.jit(static_argnums=0)
def _per_column(kernel: Callable, tables: tuple, weights: list, args: tuple) -> jax.Array:
    """Apply `kernel(*runs, *args)`, written for `[R, T]`, along all further axes."""

    def of_column(*columns: jax.Array) -> jax.Array:
        value = kernel(*map(_Runs, columns, weights), *map(inputs.as_float, args))
        has_empty_task = jnp.stack([jnp.isnan(column).all(0).any() for column in columns]).any()
        return jnp.where(has_empty_task, jnp.nan, value)

    results = jax.vmap(of_column, 2, -1)(
        *(inputs.as_float(x).reshape(*x.shape[:2], -1) for x in tables)
    )
    return results.reshape(results.shape[:-1] + tables[0].shape[2:])


class _Runs:
    """`[R, T]` scores, and the number of copies of each, which is 0 for those that are missing."""

    def __init__(self, scores: jax.Array, weights: jax.Array | None) -> None:
        self.scores = scores
        copies = jnp.where(jnp.isnan(scores), 0, 1 if weights is None else weights)
        self.copies = copies.astype(scores.dtype)
        self.per_task = self.copies.sum(0)

    def task_means(self, values: jax.Array) -> jax.Array:
        """`[T]` means of `[R, T]` values. Identical values give exactly theirs."""
        origin = jnp.nanmin(jnp.where(jnp.isfinite(values), values, jnp.nan), 0)
        origin = jnp.nan_to_num(origin)
        terms = jnp.where(self.copies > 0, self.copies * (values - origin[None]), 0)
        return origin + terms.sum(0) / self.per_task

    def pooled(self) -> tuple[jax.Array, jax.Array]:
        """All scores in order, NaN last, and the `[R T + 1]` weight before each.

        Weights sum to the number of runs. They equal the copies if all tasks have as many.
        """
        order = jnp.argsort(self.scores.ravel())
        weights = self.copies * (self.per_task.sum() / (self.per_task.size * self.per_task))[None]
        before = jnp.cumulative_sum(weights.ravel()[order], include_initial=True)
        return self.scores.ravel()[order], before


def _mean(runs: _Runs) -> jax.Array:
    return runs.task_means(runs.scores).mean()


def _median(runs: _Runs) -> jax.Array:
    return jnp.median(runs.task_means(runs.scores))


def _gap(runs: _Runs, target: jax.Array) -> jax.Array:
    return runs.task_means(jnp.maximum(target - runs.scores, 0)).mean()


def _trimmed_mean(runs: _Runs) -> jax.Array:
    (ordered, before), total = runs.pooled(), runs.per_task.sum()
    cut = jnp.floor(total / 4)
    share = jnp.diff(jnp.clip(before, cut, total - cut))
    origin = jnp.nan_to_num(ordered[jnp.sum(~jnp.isnan(ordered)) // 2], posinf=0, neginf=0)
    terms = jnp.where((share > 0) & ~jnp.isnan(ordered), share * (ordered - origin), 0)
    return origin + terms.sum() / (total - 2 * cut)


def _profile(runs: _Runs, thresholds: jax.Array) -> jax.Array:
    ordered, before = runs.pooled()
    above = (before[-1] - before[jnp.searchsorted(ordered, thresholds, "right")]) / before[-1]
    return jnp.where(jnp.isnan(thresholds), jnp.nan, above)


def _improvement(x: _Runs, y: _Runs) -> jax.Array:
    def beaten(ours: jax.Array, theirs: jax.Array, copies: jax.Array) -> jax.Array:
        """For each of our runs of one task, how many of theirs it beats."""
        order = jnp.argsort(theirs)
        before = jnp.cumulative_sum(copies[order], include_initial=True)
        below, upto = (jnp.searchsorted(theirs[order], ours, side) for side in ("left", "right"))
        return (before[below] + before[upto]) / 2

    wins = x.copies * jax.vmap(beaten, 1, 1)(x.scores, y.scores, y.copies)
    return jnp.mean(wins.sum(0) / (x.per_task * y.per_task))
