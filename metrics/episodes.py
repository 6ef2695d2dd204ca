"""Errors in the predicted rewards and episode ends of [K, H] steps."""

import jax
import jax.numpy as jnp

from wamprobe_jax.metrics.batching import kernel
from wamprobe_jax.metrics.control import outcome_accuracy
from wamprobe_jax.metrics.geometry import masked_mean, nan_unless_finite


@kernel(predicted="K H", truth="K H", where="K H")
def reward_error(
    predicted: jax.Array, truth: jax.Array, *, where: jax.Array | None = None
) -> jax.Array:
    """[K] mean absolute errors of the predicted rewards.

    >>> reward_error([[1.0, 2.0]], [[0.0, 4.0]]).tolist()
    [1.5]
    """
    assert where is not None
    return masked_mean(jnp.abs(predicted - truth), where, 1)


@kernel(predicted="K H", truth="?K H", where="K H")
def termination_brier(
    predicted: jax.Array, truth: jax.Array, *, where: jax.Array | None = None
) -> jax.Array:
    """[K] mean squared errors of the predicted probabilities that a step ends the episode.

    >>> termination_brier([[0.0, 0.5]], [[False, True]]).tolist()
    [0.125]
    """
    assert where is not None
    return masked_mean((predicted - truth.astype(predicted.dtype)) ** 2, where, 1)


@kernel(predicted="K H", truth="?K H", where="K H")
def termination_accuracy(
    predicted: jax.Array, truth: jax.Array, *, where: jax.Array | None = None
) -> jax.Array:
    """The mean of the shares of last steps and of other steps that are told rightly.

    A probability above 0.5 predicts an end. NaN unless there are steps of both kinds.

    >>> float(termination_accuracy([[0.1, 0.6, 0.9]], [[False, False, True]]))
    0.75
    """
    assert where is not None
    accuracy = outcome_accuracy((predicted > 0.5).ravel(), truth.ravel(), where=where.ravel())
    return nan_unless_finite(accuracy.astype(predicted.dtype), jnp.where(where, predicted, 0))
