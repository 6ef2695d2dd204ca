"""P-values from a null distribution, and their correction for many tests."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.stats.inputs import Alternative, as_float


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


def benjamini_hochberg(p: Any) -> Any:
    """Adjusted p-values (q) that control the false discovery rate along the last axis of `[M]`.

    NaN passes through and is not counted as a test. A JAX array gives a JAX array. Anything else
    is adjusted in NumPy's float64, with no compilation.

    >>> benjamini_hochberg([0.01, float("nan"), 0.04, 0.03]).round(3)
    array([0.03,  nan, 0.04, 0.04])
    """
    xp: Any = jnp if isinstance(p, jax.Array) else np
    p = as_float(p) if xp is jnp else np.asarray(p, float)
    if p.ndim == 0:
        raise ValueError("`p` must hold a family of p-values, not one number.")
    if xp is np and np.any((p < 0) | (p > 1)):
        raise ValueError("P-values must lie between 0 and 1, or be NaN.")
    if p.size == 0:
        return p
    tests = xp.sum(~xp.isnan(p), axis=-1, keepdims=True, dtype=p.dtype)
    order = xp.argsort(xp.where(xp.isnan(p), xp.inf, p), axis=-1)
    rank = xp.broadcast_to(xp.arange(1, p.shape[-1] + 1, dtype=p.dtype), p.shape)
    scaled = xp.fmin(xp.take_along_axis(p, order, axis=-1) * (tests / rank), 1)
    stepped = xp.minimum.accumulate(scaled[..., ::-1], axis=p.ndim - 1)[..., ::-1]
    adjusted = xp.take_along_axis(stepped, xp.argsort(order, axis=-1), axis=-1)
    return xp.where(xp.isnan(p), xp.nan, adjusted)
