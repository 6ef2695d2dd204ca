"""P-values from a null distribution."""

import jax
import jax.numpy as jnp

from wamprobe_jax.stats.inputs import Alternative


def tail_share(outcomes: jax.Array, tolerance: jax.Array, alternative: Alternative) -> jax.Array:
    """The share of `[B, ...]` outcomes at least as extreme as the first, which is the observed one.

    Counting the observed outcome gives the exact p-value when all outcomes are enumerated, and
    `(b + 1) / (B + 1)` when they are sampled. "two-sided" doubles the smaller tail.
    """
    excess = outcomes - outcomes[:1]
    # Written so that an undefined outcome counts as extreme, which can only raise p.
    greater = jnp.sum(~(excess < -tolerance[None]), axis=0, dtype=outcomes.dtype)
    less = jnp.sum(~(excess > tolerance[None]), axis=0, dtype=outcomes.dtype)
    counts = {"greater": greater, "less": less, "two-sided": 2 * jnp.minimum(greater, less)}
    extreme = counts[alternative]
    share = jnp.where(extreme >= len(outcomes), 1, extreme / len(outcomes))
    return jnp.where(jnp.isnan(outcomes[0]), jnp.nan, share)
