"""The oracle's scores: the true returns of actions, from the simulator itself."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.suite import Array
from wamprobe_jax.simulation.outcomes import EpisodeSteps, outcomes
from wamprobe_jax.simulation.shapes import check_rollout
from wamprobe_jax.simulation.simulator import State

DEFAULT_STEPS = 30
"""Of an episode, where the simulator has no time limit."""


@jax.jit
def within_episode(episode: EpisodeSteps, allowed: Array) -> tuple[EpisodeSteps, Array]:
    """`EpisodeSteps.within` as one program."""
    return episode.within(allowed)


def rolled_returns(
    simulator: Any,
    state: State,
    now: Array,
    actions: Array,
    *,
    allowed: Array = True,
    steps: tuple[int, ...] | None = None,
) -> Array:
    """[N, K] returns of [N, K, H, A] actions. NaN where the simulation is unstable.

    A simulator's own rewards count at the `allowed` steps, up to the episode's end. A task's
    formula is applied at `steps`, or at all of them, with the settings of the [N, D] states `now`.
    """
    rolled = getattr(simulator, "without_frames", simulator).rollout(state, actions)
    check_rollout(simulator, rolled, actions.shape[:3])
    if getattr(simulator, "gives", ()):
        rewards = within_episode(EpisodeSteps.of(rolled), allowed)[0].rewards
        return jnp.where(rolled.unstable, jnp.nan, rewards.sum(2))
    states = rolled.states if steps is None else rolled.states[:, :, np.array(steps) - 1]
    steps = steps or tuple(range(1, actions.shape[2] + 1))
    valid = np.ones(states.shape[:3], bool)
    returns = outcomes(simulator.task, states, now, valid, steps).returns
    return jnp.where(rolled.unstable, jnp.nan, returns)
