"""The actions that a model proposes itself, and what running them gave."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from wamprobe_jax.metrics.accuracy import step_errors
from wamprobe_jax.metrics.batching import kernel
from wamprobe_jax.metrics.geometry import masked_mean


class Continuity(NamedTuple):
    """How abruptly a chunk of actions changes."""

    within: jax.Array
    """Mean distance between consecutive actions. NaN for a chunk of one."""
    boundary: jax.Array
    """Distance from the action before the chunk to its first."""


@kernel(actions="H A", previous="A", where="H")
def chunk_continuity(
    actions: jax.Array, previous: jax.Array, *, where: jax.Array | None = None
) -> Continuity:
    """How abruptly a chunk of [H, A] actions changes, and how it follows the [A] one before it.

    The unmasked steps must come first. A `previous` of NaN leaves only `boundary` undefined.

    >>> [float(value) for value in chunk_continuity([[1.0], [2.0], [5.0]], [0.5])]
    [2.0, 0.5]
    """
    assert where is not None
    jumps = step_errors(actions, jnp.concatenate([previous[None], actions[:-1]]), where=where)
    return Continuity(masked_mean(jumps, where.at[0].set(False)), jumps[0])


@kernel(outcome="K", where="K")
def executed_outcome(outcome: jax.Array, *, where: jax.Array | None = None) -> jax.Array:
    """The mean of the [K] returns or successes of a context's executions. NaN if none ran.

    >>> float(executed_outcome([1.0, 0.0, 7.0], where=[True, True, False]))
    0.5
    """
    assert where is not None
    return masked_mean(outcome, where)
