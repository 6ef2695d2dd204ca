"""AutoWorldModel-Bench's score (arXiv 2608.11216): position and existence at three horizons.

Its errors and F1s are ratios of sums over all the data. So `entity_sums` counts, the counts of
any number of windows add up, and `horizon_scores` and `weighted_score` turn totals into scores.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.metrics.batching import kernel

Array = Any
"""A NumPy or a JAX array: totals are scored on the host as well as inside programs."""

HORIZONS, _WEIGHTS = (1, 10, 20), (0.1, 0.2, 0.7)
_POSITION_SHARE = 0.9


class Sums(NamedTuple):
    """The columns of an array of sums. `claims` are predicted positives plus true ones."""

    error: Array
    entities: Array
    alive_hits: Array
    alive_claims: Array
    end_hits: Array
    end_claims: Array


class HorizonScores(NamedTuple):
    """The scores at one horizon. `composite` weighs position against existence."""

    position_l1: Array
    alive_f1: Array
    terminal_f1: Array
    composite: Array


def entity_sums(
    errors: Array,
    alive: tuple[Array, Array],
    counted: Array,
    ends: tuple[Array, Array] | None = None,
) -> jax.Array:
    """[..., 6] `Sums` over the E entities of each frame.

    Args:
        errors: [..., E, P] predicted less true positions.
        alive: The predicted and the true [..., E] flags.
        counted: [..., E], true for the entities that can change, dead or alive.
        ends: The predicted and the true [...] flags that the episode ends.
    """

    def total(values: Array) -> jax.Array:
        return jnp.where(counted, values, 0).astype(errors.dtype).sum(-1)

    def confusion(predicted: Array, true: Array) -> tuple[Array, Array]:
        return predicted & true, predicted.astype(np.int8) + true.astype(np.int8)

    error = total(jnp.abs(errors).sum(-1))
    end_counts = (0, 0) if ends is None else confusion(*ends)
    of_ends = (jnp.where(counted.any(-1), count, 0).astype(errors.dtype) for count in end_counts)
    columns = error, total(1), *map(total, confusion(*alive)), *of_ends
    return jnp.stack(jnp.broadcast_arrays(*columns), -1)


def horizon_scores(sums: Array) -> HorizonScores:
    """The scores of [..., 6] NumPy or JAX totals. They are NaN where no entity was counted.

    >>> scores = horizon_scores(np.array([1.0, 4, 1, 4, 0, 0]))
    >>> [round(float(score), 3) for score in scores]
    [0.25, 0.5, 1.0, 0.725]
    """
    xp, totals = sums.__array_namespace__(), Sums(*(sums[..., i] for i in range(len(Sums._fields))))

    def ratio(top: Array, bottom: Array, otherwise: float) -> Array:
        quotient = xp.where(bottom > 0, top / xp.where(bottom > 0, bottom, 1), otherwise)
        return xp.where(totals.entities > 0, quotient, np.nan)

    l1 = ratio(totals.error, totals.entities, np.nan)
    # With no positive, true or predicted, the benchmark takes an F1 to be perfect.
    alive_f1 = ratio(2 * totals.alive_hits, totals.alive_claims, 1.0)
    composite = alive_f1 + _POSITION_SHARE * (xp.maximum(0, 1 - l1) - alive_f1)
    return HorizonScores(
        l1, alive_f1, ratio(2 * totals.end_hits, totals.end_claims, 1.0), composite
    )


def weighted_score(first: Array, tenth: Array, twentieth: Array) -> Array:
    """`0.1 c1 + 0.2 c10 + 0.7 c20`, from the [..., 6] totals at each horizon."""
    composites = (horizon_scores(sums).composite for sums in (first, tenth, twentieth))
    # As a shortfall, so that a perfect prediction scores exactly 1.
    return 1 - sum(
        weight * (1 - composite) for weight, composite in zip(_WEIGHTS, composites, strict=True)
    )


@kernel(predicted="H E P", truth="H E P", predicted_alive="?H E", true_alive="?H E", where="H")
def long_horizon_score(
    predicted: jax.Array,
    truth: jax.Array,
    predicted_alive: jax.Array | None = None,
    true_alive: jax.Array | None = None,
    *,
    where: jax.Array | None = None,
) -> jax.Array:
    """AutoWorldModel-Bench's score for the [H, E, P] positions of E entities, with H >= 20.

    `0.1 c1 + 0.2 c10 + 0.7 c20`, where `c = 0.9 max(0, 1 - L1) + 0.1 F1` at that step. L1 is the
    mean over the entities, dead ones too, of |dx| + |dy|. F1 scores the [H, E] alive flags, which
    default to true. NaN if one of the three steps is masked.

    Give only entities that can change. Batch axes are scored apart, so to pool windows as the
    benchmark does, join them along E. Step 1 is a rollout's only teacher-forced step, whereas a
    run has the model at hand, and teacher-forces every step for `c1`.

    >>> round(float(long_horizon_score(np.full((20, 1, 2), 0.2), np.zeros((20, 1, 2)))), 4)
    0.64
    """
    assert where is not None
    if len(predicted) < HORIZONS[-1]:
        raise ValueError(f"long_horizon_score needs 20 steps, not {len(predicted)}.")
    steps = np.array(HORIZONS) - 1
    errors = predicted[steps] - truth[steps]
    counted = jnp.broadcast_to(where[steps, None], errors.shape[:2])
    predicted_flags, true_flags = (
        counted if x is None else x[steps] for x in (predicted_alive, true_alive)
    )
    score = weighted_score(*entity_sums(errors, (predicted_flags, true_flags), counted))
    return jnp.where(jnp.isfinite(errors).all(), score, jnp.nan)
