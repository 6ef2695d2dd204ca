"""Comparing the means of two independent samples."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from wamprobe_jax.placement import over_devices
from wamprobe_jax.stats import inputs
from wamprobe_jax.stats.arrangements import Splits, less_stratum_means, pooled_strata
from wamprobe_jax.stats.beta import student_tails
from wamprobe_jax.stats.blocks import Budget, in_column_blocks, weighted_sums
from wamprobe_jax.stats.columns import as_one_axis, column_frame
from wamprobe_jax.stats.digits import keeping_digits
from wamprobe_jax.stats.effect_sizes import hedges_g
from wamprobe_jax.stats.inputs import Alternative, Key, Labels
from wamprobe_jax.stats.intervals import TIE_TOLERANCE, Interval, Method, independent_difference
from wamprobe_jax.stats.mean_bootstrap import bootstrap, ratio_variance
from wamprobe_jax.stats.p_values import tail_share
from wamprobe_jax.stats.paired import Comparison
from wamprobe_jax.stats.units import Units, constant_units

# A split is drawn from four bytes a row, so fewer fit in a chunk than bootstrap counts do.
_CHUNK_CELLS = 2**24


def two_sample_test(
    key: Key,
    a: ArrayLike,
    b: ArrayLike,
    *,
    resamples: int = 2000,
    alternative: Alternative = "two-sided",
    confidence: float = 0.95,
    method: Method = "t",
    clusters_a: Labels | None = None,
    clusters_b: Labels | None = None,
) -> Comparison:
    """Compare the means of independent samples `[Na, ...]` and `[Nb, ...]`, column by column.

    The interval joins each sample's `bootstrap` interval. The p-value permutes rows, or whole
    clusters, under Welch's statistic, and is raised where needed to that of Welch's t-test, so
    that it tolerates unequal variances. The effect size is Hedges' g. NaN is missing, per
    column.

    >>> result = two_sample_test(0, [1, 2, 3], [4, 5, 6])
    >>> float(result.difference), round(float(result.p_value), 3), int(result.n)
    (3.0, 0.1, 6)
    """
    options: dict[str, Any] = {"resamples": resamples, "confidence": confidence, "method": method}

    def compare(a: inputs.Array, b: inputs.Array) -> Comparison:
        # Means far from zero would be rounded before they are subtracted.
        near_a, near_b = _from_shared_origin(a, b)
        first = bootstrap(key, near_a, clusters=clusters_a, **options)
        second = bootstrap(key, near_b, clusters=clusters_b, **options)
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

    samples = inputs.as_samples(a, b, ranks=None)
    return keeping_digits(functools.partial(as_one_axis, compare), *samples)


@jax.jit
def _from_shared_origin(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Both samples less the centre of the first."""
    origin = column_frame(inputs.as_columns(a)).centre.reshape(1, *a.shape[1:])
    origin = jnp.where(jnp.isfinite(origin), origin, 0)
    return inputs.as_float(a) - origin, inputs.as_float(b) - origin


def welch_permutation_test(
    key: Key,
    a: ArrayLike,
    b: ArrayLike,
    *,
    resamples: int = 2000,
    alternative: Alternative = "two-sided",
    clusters_a: Labels | None = None,
    clusters_b: Labels | None = None,
    strata_a: Labels | None = None,
    strata_b: Labels | None = None,
) -> jax.Array:
    """The p-values of `two_sample_test` alone. Splits are enumerated when that is cheaper.

    With `strata_a` and `strata_b`, which label the rows, units change places only within their
    stratum, and the statistic is that of the values less their stratum's mean.

    >>> round(float(welch_permutation_test(0, [1, 2, 3], [4, 5, 6], alternative="greater")), 3)
    0.05
    """
    a, b = inputs.as_samples(a, b, ranks=None)
    inputs.check_choice(alternative, Alternative, "alternative")
    resamples = inputs.check_count(resamples)
    units = constant_units(len(a), clusters_a), constant_units(len(b), clusters_b)
    stratum = pooled_strata(units, (len(a), len(b)), strata_a, strata_b)
    splits = Splits.of(units[0].count, stratum, resamples)
    of_row = None
    if stratum.any():
        sides = zip(units, np.split(stratum, [units[0].count]), strict=True)
        of_row = np.hstack(
            [codes if side.of_row is None else codes[side.of_row] for side, codes in sides]
        )
    test = functools.partial(_test, inputs.as_key(key), units, splits, of_row, alternative)
    blocked = functools.partial(in_column_blocks, test, resamples)
    return keeping_digits(functools.partial(as_one_axis, blocked), a, b)


@over_devices
@jax.jit(static_argnames="alternative")
def _test(
    key: jax.Array,
    units: tuple[Units, Units],
    splits: Splits,
    stratum_of_row: jax.Array | None,
    alternative: Alternative,
    a: jax.Array,
    b: jax.Array,
) -> jax.Array:
    pooled = jnp.concatenate([inputs.as_columns(a), inputs.as_columns(b)])
    if stratum_of_row is not None:
        pooled = less_stratum_means(pooled, stratum_of_row)
    samples = jnp.split(pooled, [len(a)])
    frame = column_frame(pooled)
    sides = list(zip(units, samples, strict=True))
    sums = jnp.concatenate([unit.totals(frame.standardise(side)) for unit, side in sides])
    sizes = jnp.concatenate(
        [unit.totals(1 - jnp.isnan(side).astype(sums.dtype)) for unit, side in sides]
    )

    def features(total: jax.Array, size: jax.Array) -> jax.Array:
        return jnp.hstack([total, size, jnp.minimum(size, 1), total**2, total * size, size**2])

    in_first, count = functools.partial(splits.masks, key), splits.count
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
    """The p-value of a t-test."""
    both_tails = student_tails(t, freedom)
    if alternative == "two-sided":
        return both_tails
    return jnp.where((t > 0) == (alternative == "greater"), both_tails / 2, 1 - both_tails / 2)


def _moments(totals: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
    """A group's mean, the variance of that mean, and its number of units with values."""
    total, rows, occupied, squares, products, size_squares = jnp.split(totals, 6, axis=1)
    mean = jnp.where(rows > 0, total / rows, jnp.nan)
    variance = ratio_variance(mean, rows, squares, products, size_squares)
    return mean, variance * occupied / jnp.maximum(occupied - 1, 1), occupied
