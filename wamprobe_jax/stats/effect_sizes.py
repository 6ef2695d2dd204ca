"""Effect sizes. Each is positive when b is above a, works per column, and ignores NaN."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from wamprobe_jax.stats import inputs
from wamprobe_jax.stats.columns import column_frame
from wamprobe_jax.stats.digits import keeping_digits
from wamprobe_jax.stats.ranks import average_ranks


class Moments(NamedTuple):
    """Each column's count, mean and standard deviation.

    The mean is `centre + offset`, kept apart so that two means subtract exactly.
    """

    n: jax.Array
    centre: jax.Array
    offset: jax.Array
    sd: jax.Array


def moments(values: jax.Array) -> Moments:
    """The count, mean and sample standard deviation of `[N, ...]` values."""
    shape, values = values.shape[1:], inputs.as_columns(values)
    frame = column_frame(values)
    scaled = frame.standardise(values)
    n = jnp.sum(~jnp.isnan(values), axis=0, dtype=values.dtype)
    mean = scaled.sum(0) / n
    variance = jnp.maximum(jnp.sum(scaled**2, 0) - n * mean**2, 0) / (n - 1)
    sd = jnp.where(n > 1, frame.scale * jnp.sqrt(variance), jnp.nan)
    return Moments(*(field.reshape(shape) for field in (n, frame.centre, frame.scale * mean, sd)))


def mean_gap(first: Moments, second: Moments) -> jax.Array:
    """The second mean less the first."""
    return (second.centre - first.centre) + (second.offset - first.offset)


def in_deviations(difference: jax.Array, sd: jax.Array) -> jax.Array:
    """`difference / sd`. No difference is 0, and a difference with no spread is infinite."""
    return jnp.where((difference == 0) & (sd == 0), 0, difference / sd)


@jax.jit
def standardised_mean(differences: jax.Array) -> jax.Array:
    """Cohen's d_z of `[N, ...]` paired differences: their mean over their deviation."""
    sample = moments(differences)
    return in_deviations(sample.centre + sample.offset, sample.sd)


def cohens_d(a: ArrayLike, b: ArrayLike, *, paired: bool = False) -> jax.Array:
    """The difference of means in pooled deviations, or if `paired` in those of `b - a` (d_z).

    Samples are `[N, ...]`. A difference with no spread at all is infinite.

    >>> round(float(cohens_d([1, 2, 3], [3, 4, 5])), 5)
    2.0
    """
    if paired:
        return keeping_digits(standardised_mean, inputs.paired_differences(a, b))
    return keeping_digits(_pooled, *inputs.as_samples(a, b, ranks=None))[0]


def hedges_g(a: ArrayLike, b: ArrayLike) -> jax.Array:
    """Cohen's d of independent samples, less its bias: times `1 - 3 / (4 df - 1)`.

    >>> round(float(hedges_g([1, 2, 3], [3, 4, 5])), 3)
    1.6
    """
    return keeping_digits(_pooled, *inputs.as_samples(a, b, ranks=None))[1]


def cliffs_delta(a: ArrayLike, b: ArrayLike) -> jax.Array:
    """`P(b > a) - P(b < a)` over all pairs of independent samples, from -1 to 1.

    >>> float(cliffs_delta([1, 2], [2, 3]))
    0.75
    """
    return keeping_digits(_cliffs_delta, *inputs.as_samples(a, b, ranks=None))


@jax.jit
def _pooled(a: jax.Array, b: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Cohen's d and Hedges' g of independent samples."""
    first, second = moments(a), moments(b)
    freedom = first.n + second.n - 2
    # `hypot` squares nothing, which would overflow from 1e19 on and vanish below 1e-19.
    sd = jnp.hypot(
        *(
            jnp.where(side.n > 1, side.sd * jnp.sqrt((side.n - 1) / freedom), 0)
            for side in (first, second)
        )
    )
    d = jnp.where(freedom > 0, in_deviations(mean_gap(first, second), sd), jnp.nan)
    return d, d * (1 - 3 / (4 * freedom - 1))


@jax.jit
def _cliffs_delta(a: jax.Array, b: jax.Array) -> jax.Array:
    pooled = jnp.concatenate([inputs.as_columns(a), inputs.as_columns(b)])
    ranks = jax.vmap(average_ranks, 1, 1)(pooled)
    gap = jnp.nanmean(ranks[len(a) :], axis=0) - jnp.nanmean(ranks[: len(a)], axis=0)
    return (2 * gap / jnp.sum(~jnp.isnan(pooled), axis=0, dtype=gap.dtype)).reshape(a.shape[1:])
