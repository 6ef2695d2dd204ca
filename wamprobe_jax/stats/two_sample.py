"""Comparing the means of two independent samples."""

import functools
from typing import Any

import jax
import jax.numpy as jnp

from wamprobe_jax.placement import over_devices
from wamprobe_jax.stats import draws, inputs
from wamprobe_jax.stats.blocks import Budget, in_column_blocks, weighted_sums
from wamprobe_jax.stats.columns import column_frame
from wamprobe_jax.stats.effect_sizes import hedges_g
from wamprobe_jax.stats.inputs import Alternative, Key
from wamprobe_jax.stats.intervals import TIE_TOLERANCE, Interval, Method, independent_difference
from wamprobe_jax.stats.mean_bootstrap import bootstrap, ratio_variance
from wamprobe_jax.stats.p_values import tail_share
from wamprobe_jax.stats.paired import Comparison
from wamprobe_jax.stats.permutation import all_splits
from wamprobe_jax.stats.units import Units, constant_units

# A split is drawn from four bytes a row, so fewer fit in a chunk than bootstrap counts do.
_CHUNK_CELLS = 2**24


def two_sample_test(
    key: Key,
    a: Any,
    b: Any,
    *,
    resamples: int = 2000,
    alternative: Alternative = "two-sided",
    confidence: float = 0.95,
    method: Method = "t",
    clusters_a: Any = None,
    clusters_b: Any = None,
) -> Comparison:
    """Compare the means of independent samples `[Na]` and `[Nb]`, or of their M columns.

    The interval joins each sample's `bootstrap` interval. The p-value permutes rows, or whole
    clusters, under Welch's statistic, and is raised where needed to that of Welch's t-test, so
    that it tolerates unequal variances. The effect size is Hedges' g. NaN is missing, per
    column.

    >>> result = two_sample_test(0, [1, 2, 3], [4, 5, 6])
    >>> float(result.difference), round(float(result.p_value), 3), int(result.n)
    (3.0, 0.1, 6)
    """
    a, b = inputs.as_samples(a, b)
    options: dict[str, Any] = {"resamples": resamples, "confidence": confidence, "method": method}
    first = bootstrap(key, a, clusters=clusters_a, **options)
    second = bootstrap(key, b, clusters=clusters_b, **options)
    p_value = welch_permutation_test(
        key,
        a,
        b,
        resamples=resamples,
        alternative=alternative,
        clusters_a=clusters_a,
        clusters_b=clusters_b,
    )
    difference = independent_difference(Interval(*first[:3]), Interval(*second[:3]))
    return Comparison(*difference, p_value, hedges_g(a, b), first.n + second.n)


def welch_permutation_test(
    key: Key,
    a: Any,
    b: Any,
    *,
    resamples: int = 2000,
    alternative: Alternative = "two-sided",
    clusters_a: Any = None,
    clusters_b: Any = None,
) -> jax.Array:
    """The p-values of `two_sample_test` alone. Splits are enumerated when that is cheaper.

    >>> round(float(welch_permutation_test(0, [1, 2, 3], [4, 5, 6], alternative="greater")), 3)
    0.05
    """
    a, b = inputs.as_samples(a, b)
    inputs.check_choice(alternative, Alternative, "alternative")
    resamples = inputs.check_count(resamples)
    units = constant_units(len(a), clusters_a), constant_units(len(b), clusters_b)
    splits = all_splits(units[0].count, units[1].count, resamples)
    test = functools.partial(_test, inputs.as_key(key), units, splits, resamples, alternative)
    return in_column_blocks(test, resamples, a, b)


@over_devices
@jax.jit(static_argnames=("resamples", "alternative"))
def _test(
    key: jax.Array,
    units: tuple[Units, Units],
    splits: jax.Array | None,
    resamples: int,
    alternative: Alternative,
    a: jax.Array,
    b: jax.Array,
) -> jax.Array:
    samples = inputs.as_columns(a), inputs.as_columns(b)
    frame = column_frame(jnp.concatenate(samples))
    sides = list(zip(units, samples, strict=True))
    sums = jnp.concatenate([unit.totals(frame.standardise(side)) for unit, side in sides])
    sizes = jnp.concatenate(
        [unit.totals(1 - jnp.isnan(side).astype(sums.dtype)) for unit, side in sides]
    )

    def features(total: jax.Array, size: jax.Array) -> jax.Array:
        return jnp.hstack([total, size, jnp.minimum(size, 1), total**2, total * size, size**2])

    def in_first(numbers: jax.Array) -> jax.Array:
        if splits is not None:
            return splits[numbers]
        return draws.subsets(key, numbers, len(sums), units[0].count)

    count = resamples + 1 if splits is None else len(splits)
    chunk_size = max(1, min(256, _CHUNK_CELLS // len(sums)))
    first = weighted_sums(in_first, features, (sums, sizes), count, Budget.current(), chunk_size)
    both = features(sums, sizes).sum(0, keepdims=True)
    mean_a, variance_a, units_a = _moments(first)
    mean_b, variance_b, units_b = _moments(both - first)
    # The same for every split, so the test stays exact. It keeps t finite for constant groups.
    _, pooled_variance, occupied = _moments(both)
    noise = variance_a + variance_b + pooled_variance / occupied
    t = (mean_b - mean_a) / jnp.sqrt(jnp.where(noise > 0, noise, 1))
    tolerance = 10 * TIE_TOLERANCE * jnp.maximum(jnp.abs(t[0]), 1)
    permuted = tail_share(t, tolerance, alternative)
    # Alone, permutation rejects too often when the smaller sample is the wider one.
    freedom = welch_freedom(variance_a[0], units_a[0] - 1, variance_b[0], units_b[0] - 1)
    student = _student_p(t[0], freedom, alternative)
    return jnp.where(student > permuted, student, permuted).reshape(a.shape[1:])


def welch_freedom(first: jax.Array, first_df: Any, second: jax.Array, second_df: Any) -> jax.Array:
    """The degrees of freedom of a sum of two variance estimates. NaN if both are zero."""
    share = first / (first + second)
    return 1 / (share**2 / first_df + (1 - share) ** 2 / second_df)


def _student_p(t: jax.Array, freedom: jax.Array, alternative: Alternative) -> jax.Array:
    # Past 1,000 Student's t is all but normal, and float32 cannot tell the argument from 1.
    freedom = jnp.minimum(freedom, 1000)
    both_tails = jax.scipy.special.betainc(freedom / 2, 0.5, freedom / (freedom + t**2))
    if alternative == "two-sided":
        return both_tails
    return jnp.where((t > 0) == (alternative == "greater"), both_tails / 2, 1 - both_tails / 2)


def _moments(totals: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """A group's mean, the variance of that mean, and its number of units with values."""
    total, rows, occupied, squares, products, size_squares = jnp.split(totals, 6, axis=1)
    mean = jnp.where(rows > 0, total / rows, jnp.nan)
    variance = ratio_variance(mean, rows, squares, products, size_squares)
    return mean, variance * occupied / jnp.maximum(occupied - 1, 1), occupied
