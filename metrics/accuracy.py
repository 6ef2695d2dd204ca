"""How far a predicted future is from the true one."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.metrics.batching import kernel
from wamprobe_jax.metrics.geometry import (
    Rotations,
    difference,
    features_first,
    leading,
    norm,
    ratio,
    sums,
)


class Displacement(NamedTuple):
    """The distance from the truth at each step, its mean, and its value at the last step."""

    steps: jax.Array
    ade: jax.Array
    fde: jax.Array


def _displacement(
    predicted: jax.Array, truth: jax.Array, where: jax.Array, rotations: Rotations
) -> Displacement:
    """The errors of [H, D, ...] trajectories, whose batch axes come last."""
    a, b = (features_first(x, where, axis=1) for x in (predicted, truth))
    errors = norm(difference(a, b, rotations))
    errors = jnp.where(jnp.isfinite(errors), errors, jnp.nan)
    steps = leading(np.arange(len(errors), dtype=np.int32), where)
    is_last = steps == jnp.where(where, steps, -1).max(0, keepdims=True)
    last = jnp.where(is_last | jnp.isnan(errors), errors, 0)
    total = sums((0,), errors=errors, last=last, steps=where, ends=is_last)
    return Displacement(
        steps=jnp.where(where, errors, jnp.nan),
        ade=ratio(total["errors"], total["steps"]),
        fde=ratio(total["last"], total["ends"]),
    )


@kernel(predicted="H D", truth="H D", where="H", batch_last=True)
def displacement(
    predicted: jax.Array,
    truth: jax.Array,
    *,
    where: jax.Array | None = None,
    rotations: Rotations = (),
) -> Displacement:
    """`step_errors`, `ade` and `fde` in one pass."""
    assert where is not None
    return _displacement(predicted, truth, where, rotations)


@kernel(predicted="H D", truth="H D", where="H")
def step_errors(
    predicted: jax.Array,
    truth: jax.Array,
    *,
    where: jax.Array | None = None,
    rotations: Rotations = (),
) -> jax.Array:
    """The [H] distances between two [H, D] trajectories. NaN at masked or non-finite steps.

    >>> step_errors([[3.0, 4.0], [0.0, 1.0]], [[0.0, 0.0], [0.0, 0.0]]).tolist()
    [5.0, 1.0]
    """
    return displacement(predicted, truth, where=where, rotations=rotations).steps


@kernel(predicted="H D", truth="H D", where="H")
def ade(
    predicted: jax.Array,
    truth: jax.Array,
    *,
    where: jax.Array | None = None,
    rotations: Rotations = (),
) -> jax.Array:
    """Average displacement error of an [H, D] trajectory. NaN if every step is masked.

    >>> float(ade([[3.0, 4.0], [0.0, 1.0]], [[0.0, 0.0], [0.0, 0.0]]))
    3.0
    """
    return displacement(predicted, truth, where=where, rotations=rotations).ade


@kernel(predicted="H D", truth="H D", where="H")
def fde(
    predicted: jax.Array,
    truth: jax.Array,
    *,
    where: jax.Array | None = None,
    rotations: Rotations = (),
) -> jax.Array:
    """Displacement error at the last unmasked step. NaN if any unmasked step is not finite.

    >>> float(fde([[3.0, 4.0], [0.0, 1.0]], [[0.0, 0.0], [0.0, 0.0]], where=[True, False]))
    5.0
    """
    return displacement(predicted, truth, where=where, rotations=rotations).fde


@kernel(future="H D", initial="D", where="H", batch_last=True)
def drift(
    future: jax.Array,
    initial: jax.Array,
    *,
    where: jax.Array | None = None,
    rotations: Rotations = (),
) -> jax.Array:
    """Mean distance of an [H, D] trajectory from its [D] start.

    >>> float(drift([[1.0], [3.0]], [1.0]))
    1.0
    """
    assert where is not None
    start = jnp.broadcast_to(initial[None], future.shape)
    return _displacement(future, start, where, rotations).ade
