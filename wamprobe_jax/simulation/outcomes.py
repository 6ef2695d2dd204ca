"""Returns and successes of futures, true or predicted, from the task alone."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.layout import Layout
from wamprobe_jax.core.task import Task


class Outcomes(NamedTuple):
    """[N, K] each, or None where the task has no reward or no criterion."""

    returns: jax.Array | None
    successes: jax.Array | None


def with_true_settings(layout: Layout, states: jax.Array, initial: jax.Array | None) -> jax.Array:
    """[N, K, F, D] states with the goal, sizes and other settings of the [N, D] true start."""
    if initial is None:
        return states
    is_setting = layout.column_mask("setting")[None, None, None]
    return jnp.where(is_setting, initial[:, None, None], states)


@functools.partial(jax.jit, static_argnames=("task", "steps"))
def outcomes(
    task: Task,
    states: jax.Array,
    initial: jax.Array | None,
    valid: jax.Array,
    steps: tuple[int, ...],
) -> Outcomes:
    """Judge [N, K, F, D] states that show `steps`. A frame stands for the steps since the last."""
    states = with_true_settings(task.layout, states, initial)
    spans = np.diff(steps, prepend=0)
    returns = successes = None
    if task.reward is not None:
        rewards = task.layout.evaluate(task.reward, states, jnp).astype(states.dtype)
        returns = jnp.where(valid, rewards * spans[None, None].astype(states.dtype), 0).sum(-1)
    if task.success is not None:
        met = task.layout.evaluate(task.success.condition, states, jnp)
        successes = task.success.over_time(met.astype(bool), valid, spans, jnp)
    return Outcomes(returns, successes)
