"""Statistics of order, for values that may each stand for several copies.

A bootstrap resample is then a vector of weights, and the values are sorted once for all of them.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from wamprobe_jax.stats import inputs


def _ordered(values: jax.Array, weights: jax.Array | None) -> tuple[jax.Array, jax.Array]:
    """Sorted `[N]` values, NaN last, and the `[N + 1]` number of copies before each."""
    order = jnp.argsort(values)
    copies = ~jnp.isnan(values) if weights is None else jnp.where(jnp.isnan(values), 0, weights)
    return values[order], jnp.cumulative_sum(
        copies[order], dtype=values.dtype, include_initial=True
    )


def average_ranks(values: jax.Array, weights: jax.Array | None = None) -> jax.Array:
    """Ranks from 1 of `[N]` floats. Ties share their mean rank, and NaN stays NaN."""
    ordered, before = _ordered(values, weights)
    first, last = (before[jnp.searchsorted(ordered, values, side)] for side in ("left", "right"))
    return jnp.where(jnp.isnan(values), jnp.nan, (first + last + 1) / 2)


def _middle(ordered: jax.Array, before: jax.Array) -> jax.Array:
    """The median, from the results of `_ordered`."""
    half = before[-1] / 2
    lower, upper = ordered[jnp.sum(before[1:] < half)], ordered[jnp.sum(before[1:] <= half)]
    return jnp.where(half > 0, lower / 2 + upper / 2, jnp.nan)


def _middle_half(ordered: jax.Array, before: jax.Array) -> jax.Array:
    """The interquartile mean, from the results of `_ordered`."""
    total, centre = before[-1], _middle(ordered, before)
    share = jnp.diff(jnp.clip(before, total / 4, 3 * total / 4))
    return centre + jnp.sum(jnp.where(share > 0, share * (ordered - centre), 0)) / (total / 2)


@jax.jit(static_argnums=0)
def _per_column(statistic: Callable, values: jax.Array, weights: jax.Array | None) -> jax.Array:
    of_columns = jax.vmap(lambda column: statistic(*_ordered(column, weights)), 1)
    return of_columns(inputs.as_columns(values)).reshape(values.shape[1:])


def _checked(values: ArrayLike, weights: Any) -> tuple[inputs.Array, inputs.Array | None]:
    values = inputs.as_array(values, "values")
    if weights is not None:
        weights = inputs.as_array(weights, "weights", ranks=(1,))
        if len(weights) != len(values):
            raise ValueError(f"There are {len(values)} rows but {len(weights)} weights.")
    return values, weights


def median(values: ArrayLike, weights: Any = None) -> jax.Array:
    """The median of `[N]` values or of each column of `[N, M]`, ignoring NaN.

    `weights[N]` says how many times each row occurs.

    >>> float(median([1.0, 2.0, 9.0], weights=[1, 1, 2]))
    5.5
    """
    return _per_column(_middle, *_checked(values, weights))


def interquartile_mean(values: ArrayLike, weights: Any = None) -> jax.Array:
    """The mean of the middle half, with the shapes, NaN and weights of `median`.

    A value that straddles a quartile counts in part, so exactly half the sample is used. This is
    the 25% trimmed mean when the count divides by 4.

    >>> float(interquartile_mean([0.0, 2.0, 3.0, 100.0]))
    2.5
    """
    return _per_column(_middle_half, *_checked(values, weights))
