"""Paired comparisons, tested by flipping the signs of the differences."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from wamprobe_jax.stats import draws, inputs
from wamprobe_jax.stats.blocks import Budget, budgeted, fold_tiles, in_column_blocks, weighted_sums
from wamprobe_jax.stats.columns import as_one_axis
from wamprobe_jax.stats.digits import keeping_digits
from wamprobe_jax.stats.effect_sizes import standardised_mean
from wamprobe_jax.stats.inputs import Alternative, Key, Labels
from wamprobe_jax.stats.intervals import TIE_TOLERANCE, Method
from wamprobe_jax.stats.mean_bootstrap import bootstrap
from wamprobe_jax.stats.p_values import tail_share
from wamprobe_jax.stats.units import Units, sampling_units


class Comparison(NamedTuple):
    """How far b lies above a. Each field has the shape of one row."""

    difference: jax.Array
    low: jax.Array
    high: jax.Array
    p_value: jax.Array
    effect_size: jax.Array
    """The difference in standard deviations."""
    n: jax.Array
    """Rows that were compared."""


def paired_test(
    key: Key,
    a: ArrayLike,
    b: ArrayLike,
    *,
    resamples: int = 2000,
    alternative: Alternative = "two-sided",
    confidence: float = 0.95,
    method: Method = "t",
    clusters: Labels | None = None,
) -> Comparison:
    """Compare two scores of the same rows, each `[N, ...]`.

    The mean of `b - a` gets the (always two-sided) interval of `bootstrap`, the p-value of
    `sign_flip_test`, and Cohen's d_z. "greater" asks whether b exceeds a. A pair with NaN on
    either side is left out, per column.

    >>> result = paired_test(jax.random.key(0), [1, 2, 3, 4, 5, 6], [2, 4, 4, 6, 6, 8])
    >>> float(result.difference), float(result.p_value) == 2 / 2**6
    (1.5, True)
    """

    def compare(differences: inputs.Array) -> Comparison:
        p_value = sign_flip_test(
            key, differences, resamples=resamples, alternative=alternative, clusters=clusters
        )
        mean, low, high, _, n = bootstrap(
            key,
            differences,
            resamples=resamples,
            confidence=confidence,
            method=method,
            clusters=clusters,
        )
        return Comparison(mean, low, high, p_value, standardised_mean(differences), n)

    return keeping_digits(functools.partial(as_one_axis, compare), inputs.paired_differences(a, b))


def sign_flip_test(
    key: Key,
    differences: ArrayLike,
    *,
    resamples: int = 2000,
    alternative: Alternative = "two-sided",
    clusters: Labels | None = None,
    chunk_size: int | None = None,
) -> jax.Array:
    """P-values for `[N, ...]` differences being symmetric about zero, tested on their mean.

    Rows with one label in `clusters` flip together. With G rows or clusters, all 2^G patterns are
    enumerated when that is no more than `resamples`. Otherwise p is `(b + 1) / (B + 1)`. NaN is
    missing, per column, and a column with no values, or an infinite one, gives NaN.

    >>> float(sign_flip_test(jax.random.key(0), [1.0, 2.0, 3.0], alternative="greater"))
    0.125
    """
    differences = inputs.as_array(differences, "differences", ranks=None)
    inputs.check_choice(alternative, Alternative, "alternative")
    test = functools.partial(
        sign_flip_p_values,
        inputs.as_key(key),
        sampling_units(len(differences), clusters),
        resamples=inputs.check_count(resamples),
        alternative=alternative,
        chunk_size=inputs.check_chunk_size(chunk_size),
    )
    blocked = functools.partial(in_column_blocks, test, resamples)
    return keeping_digits(functools.partial(as_one_axis, blocked), differences)


def sign_patterns(units: int, resamples: int) -> tuple[int, bool]:
    """How many sign patterns to compute, the observed one included, and whether that is all."""
    exact = units < resamples.bit_length()
    return (2**units if exact else resamples + 1), exact


@budgeted
def sign_flip_p_values(
    key: jax.Array,
    units: Units,
    differences: jax.Array,
    *,
    resamples: int,
    alternative: Alternative = "two-sided",
    chunk_size: int | None = None,
    budget: Budget,
) -> jax.Array:
    """The program behind `sign_flip_test`, which checks no argument."""
    shape, differences = differences.shape[1:], inputs.as_columns(differences)

    def widen(so_far: jax.Array, cut: Callable, _: jax.Array) -> jax.Array:
        return jnp.maximum(so_far, jnp.fmax(jnp.abs(cut(differences)), -1).max(axis=0))

    # -1 marks a column with no values.
    tile_rows = budget.tile_rows(differences.shape[1])
    largest = fold_tiles(widen, jnp.full_like(differences[0], -1), len(differences), tile_rows)

    def zero_missing(values: jax.Array) -> jax.Array:
        return jnp.where(jnp.isnan(values), 0, values)

    if units.of_row is not None:
        differences = units.totals(zero_missing(differences))
    count, exact = sign_patterns(units.count, resamples)
    totals = weighted_sums(
        lambda numbers: draws.signs(key, numbers, units.count, exact=exact),
        zero_missing,
        (differences,),
        count,
        budget,
        chunk_size,
    )
    if alternative == "two-sided":  # the null is symmetric, so both tails estimate one number
        totals, alternative = jnp.abs(totals), "greater"
    # Rounding grows with the terms and with their sum, not with the number of rows.
    tolerance = TIE_TOLERANCE * jnp.maximum(largest, jnp.abs(totals).max(axis=0))
    p_value = tail_share(totals, tolerance, alternative)
    return jnp.where((largest >= 0) & jnp.isfinite(largest), p_value, jnp.nan).reshape(shape)
