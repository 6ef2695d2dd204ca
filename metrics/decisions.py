"""What a model's choice among K candidates costs, and how much it expects of that choice."""

import jax
import jax.numpy as jnp

from wamprobe_jax.metrics.batching import kernel
from wamprobe_jax.metrics.geometry import masked_mean


def _mean_of_chosen(
    quantity: jax.Array, scores: jax.Array, where: jax.Array, score_tolerance: float
) -> jax.Array:
    """The mean over the top-scored candidates, which is what a random tie-break would give."""
    best = scores.max(where=where, initial=-jnp.inf)
    mean = masked_mean(quantity, where & (best - scores <= score_tolerance))
    return jnp.where(
        (jnp.isfinite(scores) & jnp.isfinite(quantity)).all(where=where), mean, jnp.nan
    )


@kernel(scores="K", values="K", where="K")
def decision_regret(
    scores: jax.Array,
    values: jax.Array,
    *,
    where: jax.Array | None = None,
    score_tolerance: float = 0.0,
) -> jax.Array:
    """The best of [K] values less that of the top-scored candidate. Ties share the choice.

    >>> float(decision_regret([1, 2, 2], [4, 3, 2]))
    1.5
    """
    assert where is not None
    lost = values.max(where=where, initial=-jnp.inf) - values
    return _mean_of_chosen(lost, scores, where, score_tolerance)


@kernel(scores="K", predicted="K", returns="K", where="K")
def decision_optimism(
    scores: jax.Array,
    predicted: jax.Array,
    returns: jax.Array,
    *,
    where: jax.Array | None = None,
    tolerance: float = 0.0,
    score_tolerance: float = 0.0,
) -> jax.Array:
    """Predicted less true return of the top-scored of [K] candidates. Ties share the choice.

    Returns within `tolerance` of each other are equal.

    >>> float(decision_optimism([1, 5, 2], [1, 5, 2], [4, 3, 2]))
    2.0
    """
    assert where is not None
    gaps = jnp.where(jnp.abs(predicted - returns) <= tolerance, 0, predicted - returns)
    return _mean_of_chosen(gaps, scores, where, score_tolerance)
