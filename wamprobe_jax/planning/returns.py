"""The oracle's scores: the true returns of actions, from the simulator itself."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.suite import Array
from wamprobe_jax.simulation.objective import Objective
from wamprobe_jax.simulation.outcomes import EpisodeSteps, outcomes, with_true_settings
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
    objective: Objective | None = None,
) -> Array:
    """[N, K] returns of [N, K, H, A] actions. NaN where the simulation is unstable.

    A simulator's own rewards count at the `allowed` steps, up to the episode's end. A task's
    formula is applied at `steps`, or at all of them, with the settings of the [N, D] states `now`.
    An `objective` takes the place of the plain sum.
    """
    rolled = getattr(simulator, "without_frames", simulator).rollout(state, actions)
    check_rollout(simulator, rolled, actions.shape[:3])
    every = tuple(range(1, actions.shape[2] + 1))
    if getattr(simulator, "gives", ()):
        episode, valid = within_episode(EpisodeSteps.of(rolled), allowed)
        returns = episode.rewards.sum(2)
        if objective:
            returns = objective.scores(episode.rewards, 1.0 * episode.terminated, valid, every)
        return jnp.where(rolled.unstable, jnp.nan, returns)
    states = rolled.states if steps is None else rolled.states[:, :, np.array(steps) - 1]
    task, steps, valid = simulator.task, steps or every, np.ones(states.shape[:3], bool)
    if objective:
        states, spans = with_true_settings(task.layout, states, now), np.diff(steps, prepend=0)
        rewards = task.layout.evaluate(task.reward, states, jnp) * spans[None, None]
        returns = objective.scores(rewards, None, valid, steps)
    else:
        returns = outcomes(task, states, now, valid, steps).returns
    return jnp.where(rolled.unstable, jnp.nan, returns)
