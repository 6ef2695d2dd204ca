"""The beta distribution's tail and quantiles, accurate in float32 for millions of trials.

`jax.scipy.special.betainc` subtracts log-gammas, which in float32 leaves no digits by a million.
Here the density is integrated over the log-odds, measured from their mode `log(a / b)`. In that
variable no term cancels, and the same integral gives the normalising constant.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# The trapezoid rule in the logarithm of the distance, whose error at this step is below 1e-8.
_STEP = 0.25
_DISTANCES = np.exp(np.arange(-22, 3.75, _STEP))
# Log-odds this far from the mode leave no mass that float32 could hold.
_FARTHEST = 200.0


def _exp_remainder(x: jax.Array) -> jax.Array:
    """`exp(x) - 1 - x`, by its series where the subtraction would cancel."""
    series = jnp.zeros_like(x)
    for power in range(11, 1, -1):
        series = series * x + 1 / math.factorial(power)
    return jnp.where(jnp.abs(x) < 0.5, series * x**2, jnp.expm1(x) - x)


def _mass_below(a: jax.Array, b: jax.Array, shift: jax.Array) -> jax.Array:
    """The integral, up to a `shift` of at most 0, of the density that is 1 at its mode."""
    a, b, shift = a[..., None], b[..., None], shift[..., None]
    distances = jnp.sqrt(1 / a + 1 / b) * jnp.asarray(_DISTANCES, a.dtype).reshape(
        *[1] * (a.ndim - 1), -1
    )
    at, mean, rest = shift - distances, a / (a + b), b / (a + b)
    excess = rest * _exp_remainder(-mean * at) + mean * _exp_remainder(rest * at)
    return _STEP * jnp.sum(distances * jnp.exp(-(a + b) * jnp.log1p(excess)), axis=-1)


@jax.jit
def beta_tail(a: jax.Array, b: jax.Array, shift: jax.Array) -> jax.Array:
    """The chance that the log-odds of a Beta(a, b) variable are below `log(a / b) + shift`.

    Both parameters must be at least 1/2.

    >>> round(float(beta_tail(1.0, 1.0, math.log(1 / 3))), 5)
    0.25
    """
    a, b, shift = jnp.broadcast_arrays(a, b, jnp.clip(shift, -_FARTHEST, _FARTHEST))
    mode, is_lower = jnp.zeros_like(shift), shift <= 0
    # Exchanging the parameters mirrors the distribution, so only lower tails are integrated.
    a, b = jnp.where(is_lower, a, b), jnp.where(is_lower, b, a)
    left, right, tail = _mass_below(
        jnp.stack([a, b, a]), jnp.stack([b, a, b]), jnp.stack([mode, mode, -jnp.abs(shift)])
    )
    return jnp.where(is_lower, tail / (left + right), 1 - tail / (left + right))


@jax.jit
def beta_interval_end(a: jax.Array, b: jax.Array, tail: float) -> tuple[jax.Array, jax.Array]:
    """The x below which Beta(a, b) has the chance `tail`, and 1 - x, each with all its digits."""

    def halve(_: int, bracket: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        middle = (bracket[0] + bracket[1]) / 2
        short = beta_tail(a, b, middle) < tail
        return jnp.where(short, middle, bracket[0]), jnp.where(short, bracket[1], middle)

    reach = 40 * jnp.sqrt(1 / a + 1 / b)
    odds = a * jnp.exp(lax.fori_loop(0, 40, halve, (-reach, reach))[1])
    return odds / (odds + b), b / (odds + b)


def student_tails(t: jax.Array, freedom: jax.Array) -> jax.Array:
    """The chance that Student's t with these degrees of freedom is farther from 0 than `t`."""
    return beta_tail(freedom / 2, jnp.full_like(freedom, 0.5), -2 * jnp.log(jnp.abs(t)))
