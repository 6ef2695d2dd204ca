"""Does a predicted object obey contact? Each fault counts only beyond what the truth shows.

Kernels are for one branch and one object. Touch and grasp must come from geometry, never from a
flag that the model reports.
"""

import jax
import jax.numpy as jnp

from wamprobe_jax.metrics.batching import kernel
from wamprobe_jax.metrics.geometry import features_first, masked_mean, nan_unless_finite, norm


@kernel(predicted="H P", truth="H P", predicted_steps="?H", true_steps="?H", where="H")
def excess_motion(
    predicted: jax.Array,
    truth: jax.Array,
    predicted_steps: jax.Array,
    true_steps: jax.Array,
    *,
    where: jax.Array | None = None,
) -> jax.Array:
    """Distance covered by [H, P] displacements on the marked steps, beyond the truth's.

    With the object's displacements on untouched steps, this is motion without a cause. With its
    displacements relative to the effector on grasped steps, it is slip.

    >>> float(excess_motion([[2.0], [5.0]], [[0.5], [5.0]], [True, False], [True, False]))
    1.5
    """
    assert where is not None
    predicted_speed, true_speed = (
        norm(features_first(predicted, where)),
        norm(features_first(truth, where)),
    )
    excess = jnp.maximum((predicted_speed * predicted_steps - true_speed * true_steps).sum(), 0)
    return nan_unless_finite(jnp.where(where.any(), excess, jnp.nan), predicted_speed)


@kernel(predicted="H", truth="H", where="H")
def penetration(
    predicted: jax.Array, truth: jax.Array, *, where: jax.Array | None = None
) -> jax.Array:
    """The deepest overlap among [H] signed gaps, beyond the truth's deepest.

    >>> float(penetration([1.0, -0.75], [1.0, -0.25]))
    0.5
    """
    assert where is not None
    predicted_gaps, true_gaps = jnp.where(where, predicted, 0), jnp.where(where, truth, 0)
    excess = jnp.maximum(true_gaps.min(initial=0) - predicted_gaps.min(initial=0), 0)
    return nan_unless_finite(jnp.where(where.any(), excess, jnp.nan), predicted_gaps)


@kernel(predicted="?H", truth="?H", where="H")
def contact_time_error(
    predicted: jax.Array, truth: jax.Array, *, where: jax.Array | None = None
) -> jax.Array:
    """Steps between the predicted and the true first touch, from [H] flags.

    A branch with no touch counts as touching just after its last step.

    >>> float(contact_time_error([False, False, False], [False, True, True]))
    2.0
    """
    assert where is not None
    before = [jnp.cumsum(touch & where) == 0 for touch in (predicted, truth)]
    return masked_mean(before[0] != before[1], where) * where.sum(dtype=jnp.float32)
