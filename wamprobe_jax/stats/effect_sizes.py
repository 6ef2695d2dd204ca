"""Effect sizes. Each is positive when b is above a, works per column, and ignores NaN."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from wamprobe_jax.stats import inputs
from wamprobe_jax.stats.columns import column_frame


class Moments(NamedTuple):
    """Per column. The mean is `centre + offset`, kept apart so that two means subtract exactly."""

    n: jax.Array
    centre: jax.Array
    offset: jax.Array
    sd: jax.Array


def moments(values: jax.Array) -> Moments:
    """The count, mean and sample standard deviation of `[N]` or `[N, M]` values."""
    shape, values = values.shape[1:], inputs.as_columns(values)
    frame = column_frame(values)
    scaled = frame.standardise(values)
    n = jnp.sum(~jnp.isnan(values), axis=0, dtype=values.dtype)
    mean = scaled.sum(0) / n
    variance = jnp.maximum(jnp.sum(scaled**2, 0) - n * mean**2, 0) / (n - 1)
    sd = jnp.where(n > 1, frame.scale * jnp.sqrt(variance), jnp.nan)
    return Moments(*(field.reshape(shape) for field in (n, frame.centre, frame.scale * mean, sd)))


def in_deviations(difference: jax.Array, sd: jax.Array) -> jax.Array:
    """`difference / sd`. No difference is 0, and a difference with no spread is infinite."""
    return jnp.where((difference == 0) & (sd == 0), 0, difference / sd)


@jax.jit
def standardised_mean(differences: jax.Array) -> jax.Array:
    """Cohen's d_z of `[N]` or `[N, M]` paired differences: their mean over their deviation."""
    found = moments(differences)
    return in_deviations(found.centre + found.offset, found.sd)
