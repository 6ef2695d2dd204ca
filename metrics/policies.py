"""Does a world model put policies in the order that the real world does?"""

import jax
import jax.numpy as jnp

from wamprobe_jax.metrics.batching import kernel
from wamprobe_jax.metrics.geometry import nan_unless_finite


@kernel(predicted="P", truth="P")
def mean_maximum_rank_violation(predicted: jax.Array, truth: jax.Array) -> jax.Array:
    """SIMPLER's MMRV of P policies' predicted and true values, in the unit of the true ones.

    A policy's violation is the largest true gap to any other for which "this one is better" has
    different answers in `predicted` and in `truth`. The comparison is strict, so a predicted tie
    is charged only to the truly better policy. NaN if any value is not finite.

    >>> float(mean_maximum_rank_violation([3.0, 1.0, 2.0, 4.0], [0.25, 0.0, 0.75, 1.0]))
    0.25
    """
    gaps = truth[:, None] - truth[None]
    disagrees = (predicted[:, None] > predicted[None]) != (gaps > 0)
    worst = jnp.where(disagrees, jnp.abs(gaps), 0).max(1)
    return nan_unless_finite(worst.mean(), predicted, truth)
