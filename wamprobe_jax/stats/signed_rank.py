"""Wilcoxon's signed-rank test."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from numpy.typing import ArrayLike

from wamprobe_jax.stats import inputs
from wamprobe_jax.stats.digits import keeping_digits
from wamprobe_jax.stats.inputs import Alternative, Key, Labels
from wamprobe_jax.stats.paired import sign_flip_test
from wamprobe_jax.stats.ranks import average_ranks


class WilcoxonResult(NamedTuple):
    """The outcome of a signed-rank test. Each field has the shape of one row."""

    statistic: jax.Array
    """The sum of the ranks of the pairs where b is above a."""
    p_value: jax.Array
    effect_size: jax.Array
    """The rank-biserial correlation, from -1 to 1."""
    n: jax.Array
    """Pairs that differ."""


def wilcoxon(
    key: Key,
    a: ArrayLike,
    b: ArrayLike,
    *,
    resamples: int = 2000,
    alternative: Alternative = "two-sided",
    clusters: Labels | None = None,
) -> WilcoxonResult:
    """The signed-rank test of paired `[N, ...]` scores. "greater" asks if b exceeds a.

    Equal pairs and pairs with NaN are left out, and tied differences share their rank. The null is
    that of `sign_flip_test`, so ties and clusters need no approximation.

    >>> result = wilcoxon(0, [0, 0, 0, 0], [1, 2, -3, 40], alternative="greater")
    >>> float(result.statistic), float(result.p_value)
    (7.0, 0.3125)
    """
    differences = inputs.paired_differences(a, b)
    signed, statistic, effect_size, n = keeping_digits(_signed_ranks, differences)
    p_value = sign_flip_test(
        key, signed, resamples=resamples, alternative=alternative, clusters=clusters
    )
    return WilcoxonResult(statistic, p_value, effect_size, n)


@jax.jit
def _signed_ranks(differences: jax.Array) -> tuple[jax.Array, ...]:
    """The signed ranks, the sum of the positive ones, the effect size and the count."""
    columns = inputs.as_columns(differences)
    ranks = jax.vmap(average_ranks, 1, 1)(jnp.where(columns == 0, jnp.nan, jnp.abs(columns)))
    signed = jnp.where(columns == 0, 0, jnp.sign(columns) * ranks).reshape(differences.shape)
    positive, total = jnp.nansum(jnp.maximum(signed, 0), 0), jnp.nansum(jnp.abs(signed), 0)
    effect_size = (2 * positive - total) / jnp.maximum(total, 1)
    effect_size = jnp.where(jnp.isnan(signed).all(0), jnp.nan, effect_size)
    return signed, positive, effect_size, jnp.sum(jnp.abs(signed) > 0, axis=0)
