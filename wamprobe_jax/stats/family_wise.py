"""Westfall and Young's max-T: permutation tests of many columns that share one error rate."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from numpy.typing import ArrayLike

from wamprobe_jax.placement import shared_range
from wamprobe_jax.programs import storable
from wamprobe_jax.stats import inputs, t_nulls
from wamprobe_jax.stats.blocks import Budget, budgeted, map_chunks
from wamprobe_jax.stats.digits import keeping_digits
from wamprobe_jax.stats.inputs import Alternative, Array, Key, Labels
from wamprobe_jax.stats.t_nulls import Design, Null, Relabellings, SignFlips


@storable
class MaxTResult(NamedTuple):
    """The statistics and adjusted p-values of a max-T test, each in the shape of one row."""

    statistic: jax.Array
    """Student's t, or Welch's for two samples."""
    p_value: jax.Array
    """Adjusted, so that the chance of any false positive among all columns is at most the level."""


def max_t(
    key: Key,
    differences: ArrayLike,
    *,
    resamples: int = 2000,
    alternative: Alternative = "two-sided",
    step_down: bool = False,
    clusters: Labels | None = None,
    alpha: float = 0.05,
) -> MaxTResult:
    """Test every column of `[N, ...]` differences for symmetry about zero, as one family.

    Each column's t is set against the largest t of all columns under the same sign flips, so
    correlated columns cost less than independent ones. All patterns are enumerated when there are
    at most `resamples`. NaN is missing, per column. A column with under two values, or an infinite
    one, gives NaN and is no test. A constant column's t is infinite, or 0 if it is zero.

    Args:
        step_down: Set each column only against those that are no more extreme. No p-value rises,
            and the error rate still holds.
        clusters: `[N]` labels of rows that flip together. t is then that of the clusters' totals.
        alpha: The level that you will judge at. It decides only the warning.

    Warns:
        TooFewResamplesWarning: If no p-value could reach `alpha`.

    >>> result = max_t(0, [[1, 1], [2, -1], [3, 2], [2, -2], [1, 1], [3, 0]])
    >>> result.statistic.round().tolist(), result.p_value.tolist()
    ([5.0, 0.0], [0.03125, 1.0])
    """
    differences = inputs.as_array(differences, "differences", ranks=None)
    design = SignFlips.of(differences, clusters, inputs.check_count(resamples), alternative)
    return _test(key, design, alternative, alpha, step_down, differences)


def paired_max_t(
    key: Key,
    a: ArrayLike,
    b: ArrayLike,
    *,
    resamples: int = 2000,
    alternative: Alternative = "two-sided",
    step_down: bool = False,
    clusters: Labels | None = None,
    alpha: float = 0.05,
) -> MaxTResult:
    """`max_t` of `b - a`, for two `[N, ...]` scores of the same rows.

    >>> float(paired_max_t(0, [1, 2, 3, 4, 5, 6], [2, 4, 4, 6, 6, 8]).p_value) == 2 / 2**6
    True
    """
    differences = inputs.paired_differences(a, b)
    design = SignFlips.of(differences, clusters, inputs.check_count(resamples), alternative)
    return _test(key, design, alternative, alpha, step_down, differences)


def two_sample_max_t(
    key: Key,
    a: ArrayLike,
    b: ArrayLike,
    *,
    resamples: int = 2000,
    alternative: Alternative = "two-sided",
    step_down: bool = False,
    strata_a: Labels | None = None,
    strata_b: Labels | None = None,
    alpha: float = 0.05,
) -> MaxTResult:
    """`max_t` for independent samples `[Na, ...]` and `[Nb, ...]`, by Welch's t of b against a.

    The pooled rows are dealt anew. With `strata_a` and `strata_b`, which label the rows, that is
    done within each stratum, and t is that of the values less their stratum's mean. A column
    needs two values in each sample.

    >>> round(float(two_sample_max_t(0, [1, 2, 3, 4], [5, 6, 7, 8]).p_value) * 70)
    2
    """
    a, b = inputs.as_samples(a, b, ranks=None)
    design = Relabellings.of(a, b, (strata_a, strata_b), inputs.check_count(resamples))
    return _test(key, design, alternative, alpha, step_down, a, b)


def _test(
    key: Key,
    design: Design,
    alternative: Alternative,
    alpha: float,
    step_down: bool,
    *samples: Array,
) -> MaxTResult:
    """Check the options that both designs share, and run the test."""
    t_nulls.warn_if_unreachable(design, alternative, alpha)
    inputs.check_choice(alternative, Alternative, "alternative")
    test = functools.partial(
        _max_t, inputs.as_key(key), design, alternative=alternative, step_down=bool(step_down)
    )
    return keeping_digits(test, *samples)


@budgeted
def _max_t(
    key: jax.Array,
    design: Design,
    *samples: jax.Array,
    alternative: Alternative,
    step_down: bool,
    budget: Budget,
) -> MaxTResult:
    null = design.null(key, *samples, alternative=alternative, needs_t=False)
    p_value = (_step_down if step_down else _single_step)(null, design.count, budget)
    p_value = jnp.where(jnp.isnan(null.statistic), jnp.nan, p_value)
    return MaxTResult(*(field.reshape(samples[0].shape[1:]) for field in (null.statistic, p_value)))


def _single_step(null: Null, count: int, budget: Budget) -> jax.Array:
    """Set every column against each resample's largest score over all columns."""

    def step(largest: jax.Array, scores: jax.Array, *_: Any) -> tuple[jax.Array, None]:
        return jnp.maximum(largest, scores.max(0)), None

    def maxima(numbers: jax.Array) -> jax.Array:
        lowest = jnp.full(len(numbers), -jnp.inf, null.table.dtype)
        return t_nulls.fold_columns(null, numbers, step, lowest, None, budget)[0]

    largest = map_chunks(maxima, count, t_nulls.chunk_size(null, count, budget))
    return t_nulls.share_reaching(largest, null.observed)


def _step_down(null: Null, count: int, budget: Budget) -> jax.Array:
    """Walk from the least extreme column up, with each resample's largest score so far."""
    order = jnp.argsort(null.observed)
    observed, table, constants = jax.tree.map(
        lambda array: array[order], (null.observed, null.table, null.constants)
    )
    ordered = null._replace(table=table, constants=constants)

    def reached_in(first: Any, share: int) -> jax.Array:
        """`[1, M]` counts over one device's share of the resamples."""
        chunks = math.ceil(share / t_nulls.chunk_size(null, share, budget))
        size = math.ceil(share / chunks)

        def add_chunk(chunk: jax.Array, total: jax.Array) -> jax.Array:
            numbers = (first + chunk * size + lax.iota(jnp.int32, size)).astype(jnp.int32)
            is_counted = numbers < jnp.minimum(first + share, count)

            def step(largest: jax.Array, scores: jax.Array, _: Any, to_reach: jax.Array) -> tuple:
                running = jnp.maximum(largest[None], lax.associative_scan(jnp.maximum, scores))
                reaches = (running >= to_reach[:, None]) & is_counted[None]
                return running[-1], reaches.sum(1, dtype=jnp.int32)

            start = jnp.where(numbers == 0, jnp.inf, -jnp.inf).astype(table.dtype)
            return total + t_nulls.fold_columns(ordered, numbers, step, start, observed, budget)[1]

        return lax.fori_loop(0, chunks, add_chunk, jnp.zeros(len(order), jnp.int32))[None]

    # A less extreme column may not have a smaller p-value.
    reached = lax.cummax(shared_range(reached_in, count).sum(0, dtype=jnp.int32), reverse=True)
    return t_nulls.as_share(jnp.zeros_like(reached).at[order].set(reached), count, table.dtype)
