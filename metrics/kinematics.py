"""Does the predicted robot move as commanded, and within its limits?"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.metrics.batching import kernel
from wamprobe_jax.metrics.geometry import (
    dot,
    features_first,
    masked_mean,
    nan_unless_finite,
    norm,
    ratio,
    safe_sqrt,
)


class Tracking(NamedTuple):
    """How closely the predicted motion follows the commands."""

    direction: jax.Array
    """Mean cosine of a step with its command. Standing still counts 0."""
    magnitude: jax.Array
    """Distance moved over distance commanded."""
    lag: jax.Array
    """The delay, in steps, at which motion best matches the commands. Ties are averaged."""


@kernel(moves="K H P", commands="K H P", where="K H")
def command_tracking(
    moves: jax.Array,
    commands: jax.Array,
    *,
    where: jax.Array | None = None,
    tolerance: float = 0.0,
    max_lag: int = 4,
) -> Tracking:
    """Compare [K, H, P] predicted displacements with those that the actions command.

    `where` marks the steps on which the true effector moves freely. NaN if none of them commands
    more than `tolerance`.

    >>> commands = jnp.array([1.0, -1.0, 2.0, 0.0]).reshape(1, 4, 1)
    >>> float(command_tracking(jnp.roll(commands, 1, axis=1), commands).lag)
    1.0
    """
    assert where is not None
    moved, commanded = features_first(moves, where), features_first(commands, where)
    speed, commanded_speed = norm(moved), norm(commanded)
    moving = where & (commanded_speed > tolerance)
    cosine = ratio(
        dot(moved, commanded), jnp.where(speed > tolerance, speed, 0) * commanded_speed, 0.0
    )

    horizon = moves.shape[1]
    delays = np.arange(min(max_lag, horizon - 1) + 1)
    padded = jnp.pad(commands, ((0, 0), (len(delays), 0), (0, 0)))
    late = jnp.stack([features_first(jnp.roll(padded, d, 1)[:, -horizon:], where) for d in delays])
    lengths = safe_sqrt((late**2).sum((1, 2, 3)) * (moved**2).sum())
    match = ratio((late * moved[None]).sum((1, 2, 3)), lengths, otherwise=0.0)
    values = (
        masked_mean(jnp.clip(cosine, -1, 1), moving),
        ratio(masked_mean(speed, moving), masked_mean(commanded_speed, moving)),
        masked_mean(jnp.asarray(delays, moves.dtype), match >= match.max() - 1e-6),
    )
    return Tracking(
        *(nan_unless_finite(jnp.where(moving.any(), value, jnp.nan), moved) for value in values)
    )


def _lengths(moves: jax.Array, where: jax.Array) -> jax.Array:
    return norm(features_first(moves, where))


@kernel(predicted="H P", truth="H P", limit="", where="H")
def violation_rate(
    predicted: jax.Array, truth: jax.Array, limit: jax.Array, *, where: jax.Array | None = None
) -> jax.Array:
    """The share of [H, P] vectors, such as velocities, longer than `limit` where truth is not.

    >>> float(violation_rate([[1.0], [3.0]], [[1.0], [1.0]], 2.0))
    0.5
    """
    assert where is not None
    predicted_lengths, true_lengths = _lengths(predicted, where), _lengths(truth, where)
    violates = (predicted_lengths > limit) & (true_lengths <= limit)
    return nan_unless_finite(
        masked_mean(violates.astype(predicted_lengths.dtype), where), predicted_lengths
    )


@kernel(predicted="H P", truth="H P", low="P", high="P", where="H")
def limit_violation_rate(
    predicted: jax.Array,
    truth: jax.Array,
    low: jax.Array,
    high: jax.Array,
    *,
    where: jax.Array | None = None,
) -> jax.Array:
    """The share of [H, P] positions outside their [P] limits where the truth is inside.

    >>> float(limit_violation_rate([[0.5], [1.5]], [[0.5], [1.0]], [0.0], [1.0]))
    0.5
    """
    assert where is not None

    def outside(path: jax.Array) -> jax.Array:
        return ((path < low[None]) | (path > high[None])).any(1)

    rate = masked_mean((outside(predicted) & ~outside(truth)).astype(truth.dtype), where)
    return nan_unless_finite(rate, features_first(predicted, where))


@kernel(predicted="H P", truth="H P", where="H")
def discontinuity(
    predicted: jax.Array, truth: jax.Array, *, where: jax.Array | None = None
) -> jax.Array:
    """How far the largest of [H, P] predicted changes of velocity exceeds the largest true one.

    >>> float(discontinuity([[0.0], [3.0]], [[1.0], [0.0]]))
    2.0
    """
    assert where is not None
    predicted_lengths, true_lengths = _lengths(predicted, where), _lengths(truth, where)
    excess = jnp.where(
        where.any(), jnp.maximum(predicted_lengths.max() - true_lengths.max(), 0), jnp.nan
    )
    return nan_unless_finite(excess, predicted_lengths)


class Recovery(NamedTuple):
    """How well the actions can be read back from the predicted futures."""

    error: jax.Array
    """Mean distance of the recovered actions from the real ones."""
    family_accuracy: jax.Array
    """The share of branches whose recovered actions lie nearest a branch of their own family."""


@kernel(recovered="K H A", actions="K H A", families="K", where="K H")
def action_recovery(
    recovered: jax.Array,
    actions: jax.Array,
    families: jax.Array,
    *,
    where: jax.Array | None = None,
) -> Recovery:
    """Judge the [K, H, A] actions that an inverse probe read from the futures. Ties are shared.

    >>> actions = jnp.array([0.0, 4.0]).reshape(2, 1, 1)
    >>> [float(value) for value in action_recovery(actions * 0, actions, [0, 1])]
    [2.0, 0.5]
    """
    assert where is not None
    estimated, real = features_first(recovered, where), features_first(actions, where)
    shared = where[:, None] & where[None]
    distances = masked_mean(norm(estimated[:, :, None] - real[:, None]), shared, axis=2)
    comparable, present = shared.any(2), where.any(1)
    nearest = distances == distances.min(1, where=comparable, initial=jnp.inf, keepdims=True)
    right = masked_mean(
        (families[:, None] == families[None]).astype(estimated.dtype), nearest, axis=1
    )
    values = masked_mean(jnp.diagonal(distances), present), masked_mean(right, present)
    return Recovery(*(nan_unless_finite(value, estimated) for value in values))
