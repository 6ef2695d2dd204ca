"""Returns and successes of futures, true or predicted, from the task alone."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.layout import Layout
from wamprobe_jax.core.suite import Array
from wamprobe_jax.core.task import Task


class Outcomes(NamedTuple):
    """[N, K] each, or None where the task has no reward or no criterion."""

    returns: jax.Array | None
    successes: jax.Array | None


class EpisodeSteps(NamedTuple):
    """What a simulator says of each of [..., H] steps, as in an EpisodeRollout."""

    rewards: Array
    terminated: Array
    truncated: Array | None = None
    successes: Array | None = None

    @classmethod
    def of(cls, rolled: Any) -> "EpisodeSteps":
        """From an EpisodeRollout or an EpisodeAdvanced."""
        return cls(*(getattr(rolled, name) for name in cls._fields))

    def within(self, allowed: Array) -> tuple["EpisodeSteps", Array]:
        """Itself with zeros after the episode's end, and which of the `allowed` steps are left.

        The step that ends an episode is valid, and is rewarded.
        """
        flags: list[Any] = [None if x is None else x.astype(bool) for x in self[1:]]
        ends = flags[0] if flags[1] is None else flags[0] | flags[1]
        valid = allowed & (jnp.cumsum(ends, axis=-1) - ends == 0)
        rewards = jnp.where(valid, self.rewards, 0).astype(np.float32)
        return EpisodeSteps(rewards, *(None if x is None else x & valid for x in flags)), valid


def expected_returns(rewards: Array, terminated: Array | None, counted: Array) -> Array:
    """[...] sums of the `counted` [..., F] rewards, each times the chance of getting that far.

    >>> expected_returns(jnp.ones(3), jnp.array([0.5, 1.0, 0.0]), True)
    Array(1.5, dtype=float32)
    """
    if terminated is not None:
        goes_on = jnp.cumprod(1 - terminated[..., :-1].clip(0, 1), axis=-1)
        alive = jnp.concatenate([jnp.ones_like(rewards[..., :1]), goes_on], axis=-1)
        rewards = alive * rewards
    # Past the true end a model is not checked, so there it may give anything.
    return jnp.where(counted & jnp.isfinite(rewards), rewards, 0).sum(-1)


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
