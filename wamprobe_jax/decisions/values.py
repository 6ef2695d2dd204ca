"""Candidates around a good plan, and what each one's executed steps are worth."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.suite import FAMILIES, Array
from wamprobe_jax.decisions.episodes import Moments
from wamprobe_jax.decisions.guides import Guide
from wamprobe_jax.placement import fetched, is_traced, sliceable
from wamprobe_jax.planning import planners
from wamprobe_jax.planning.returns import rolled_returns
from wamprobe_jax.programs import Program
from wamprobe_jax.simulation.around import actions_around
from wamprobe_jax.simulation.simulator import State

SPREADS = (0.05, 0.7)
"""Of the nearest and the farthest candidate, in usual ranges."""
PERTURBED = FAMILIES.index("perturbed")
_NUMBERS_PER_CALL = 2**24
_discrete_around = jax.jit(actions_around, static_argnums=0)


def candidates(
    guide: Guide, moments: Moments, keys: np.ndarray, orders: np.ndarray, *, reach: float
) -> np.ndarray:
    """[N, K, H, A] around each plan, from [N, 2] keys. A spread of 1 is `reach` usual ranges.

    [N, K] `orders` shuffle them, since the nearest would otherwise come first and be a good guess.
    """
    layout, branches = guide.simulator.task.layout, orders.shape[1]
    now, plans = moments.past.history[:, -1], moments.plans
    spreads = np.geomspace(*SPREADS, branches, dtype=np.float32)
    if layout.action.choices:
        families, chances = np.full(branches, PERTURBED), spreads[None, :, None, None]
        drawn = _discrete_around(layout.action, keys, families, plans, plans[:, 0], chances)
    else:
        planner = guide.planner.model_copy(update={"reach": reach})
        drawn = planners.perturbed(planner, layout, now, plans, keys, spreads)
    return np.take_along_axis(fetched(drawn), orders[:, :, None, None], axis=1)


def contexts_per_call(guide: Guide, moments: Moments, branches: int) -> int:
    """How many contexts to value at once, so that the planner's rollouts stay small."""
    past = moments.past
    width = past.history.shape[2] + math.prod(past.poses.shape[2:])
    steps = branches * guide.planner.candidates * (guide.executed + guide.horizon)
    return max(1, _NUMBERS_PER_CALL // (steps * width))


def _policy_after(guide: Guide, state: State, taken: Array) -> Array:
    """[N * K, H, A]: what the policy does after each of [N, K, E, A] executed steps."""
    simulator, (count, branches) = guide.simulator, taken.shape[:2]
    if hasattr(simulator, "expert_actions_after"):
        actions = simulator.expert_actions_after(state, taken, guide.horizon)
        return actions.reshape(count * branches, *actions.shape[2:])
    rows = np.repeat(np.arange(count), branches)
    if is_traced(state):
        copies = jax.tree.map(lambda leaf: leaf[rows], state)
    else:
        copies = simulator.restore(simulator.snapshot(state)[rows])
    moved = simulator.advance(copies, taken.reshape(len(rows), *taken.shape[2:]))
    return guide.policy_actions(moved.state, guide.horizon)


@Program
def _values(
    state: State, now: Array, actions: Array, sequels: Array, keys: Array, *, guide: Guide
) -> Array:
    """[N * K], from N states, [N, K, E, A] executed steps, and N * K sequels and keys."""
    simulator, count, xp = guide.simulator, len(now), jnp if is_traced(actions) else np
    taken = actions.reshape(len(keys), *actions.shape[2:])

    def returns(continuations: Array) -> Array:
        """[N * K, C] from [N * K, C, H, A]. One rollout of both parts sees where episodes end."""
        tries, array_module = continuations.shape[1], continuations.__array_namespace__()
        first = array_module.broadcast_to(taken[:, None], (len(taken), tries, *taken.shape[1:]))
        whole = array_module.concatenate([first, continuations], axis=2)
        whole = whole.reshape(count, -1, *whole.shape[2:])
        return sliceable(rolled_returns(simulator, state, now, whole)).reshape(-1, tries)

    if guide.is_recorded:
        return returns(sequels[:, None])[:, 0]
    plans = [_policy_after(guide, state, actions)] if guide.reacts else []
    if guide.kind != "policy":
        rolled = getattr(simulator, "without_frames", simulator).rollout(state, actions)
        reached = sliceable(rolled.states)[:, :, -1].reshape(len(keys), now.shape[1])
        reached = xp.nan_to_num(reached, posinf=0, neginf=0)
        plans += [sequels, guide.improved(returns, reached, sequels, keys, np.int32(1))]
    tried = returns(xp.stack(plans, 1))
    return xp.where(xp.isfinite(tried), tried, -np.inf).max(1)


def values(guide: Guide, moments: Moments, actions: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """[N, K]: the reward of each candidate's executed steps and of the best continuation found.

    It is not finite where the simulation is unstable. The searches of one context share their
    draws, so that luck does not tell its candidates apart.
    """
    state, now = guide.simulator.restore(moments.snapshots), moments.past.history[:, -1]
    sequels = moments.sequels.astype(actions.dtype)
    for_each = (np.repeat(array, actions.shape[1], axis=0) for array in (sequels, keys))
    flat = guide.run(_values, state, now, actions[:, :, : guide.executed], *for_each)
    return fetched(flat).reshape(actions.shape[:2])
