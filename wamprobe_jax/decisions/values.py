"""Candidates around a good plan, and what each one's executed steps are worth."""

import math

import jax
import numpy as np

from wamprobe_jax.core.suite import FAMILIES, Array
from wamprobe_jax.decisions.episodes import Moments
from wamprobe_jax.decisions.guides import Guide, Situation
from wamprobe_jax.placement import fetched, sliceable
from wamprobe_jax.planning import planners
from wamprobe_jax.planning.returns import rolled_returns
from wamprobe_jax.simulation.around import actions_around

SPREADS = (0.05, 0.7)
"""Of the nearest and the farthest candidate, in usual ranges."""
PERTURBED = FAMILIES.index("perturbed")
_NUMBERS_PER_CALL = 2**24
_discrete_around = jax.jit(actions_around, static_argnums=0)


def candidates(guide: Guide, moments: Moments, keys: np.ndarray, orders: np.ndarray) -> np.ndarray:
    """[N, K, H, A] around each plan, from [N, 2] keys.

    [N, K] `orders` shuffle them, since the nearest would otherwise come first and be a good guess.
    """
    layout, branches = guide.simulator.task.layout, orders.shape[1]
    now, plans = moments.past.history[:, -1], moments.plans
    spreads = np.geomspace(*SPREADS, branches, dtype=np.float32)
    if layout.action.choices:
        families, chances = np.full(branches, PERTURBED), spreads[None, :, None, None]
        drawn = _discrete_around(layout.action, keys, families, plans, plans[:, 0], chances)
    else:
        drawn = planners.perturbed(guide.planner, layout, now, plans, keys, spreads)
    return np.take_along_axis(fetched(drawn), orders[:, :, None, None], axis=1)


def contexts_per_call(guide: Guide, moments: Moments, branches: int) -> int:
    """As many as keep the planner's rollouts small."""
    past = moments.past
    width = past.history.shape[2] + math.prod(past.poses.shape[2:])
    steps = branches * guide.planner.candidates * (guide.executed + guide.horizon)
    return max(1, _NUMBERS_PER_CALL // (steps * width))


def values(guide: Guide, moments: Moments, actions: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """[N, K]: the reward of each candidate's executed steps and of the best continuation found.

    NaN where the simulation is unstable. The searches of one context share their draws, so that
    luck does not tell its candidates apart.
    """
    simulator, (count, branches) = guide.simulator, actions.shape[:2]
    state, now = simulator.restore(moments.snapshots), moments.past.history[:, -1]
    executed = actions[:, :, : guide.executed].reshape(count * branches, guide.executed, -1)

    def for_each_candidate(array: np.ndarray) -> np.ndarray:
        return np.repeat(array, branches, axis=0)

    def returns(continuations: Array) -> Array:
        """[N * K, C] from [N * K, C, H, A]. One rollout of both parts sees where episodes end."""
        xp, tries = continuations.__array_namespace__(), continuations.shape[1]
        first = xp.broadcast_to(executed[:, None], (len(executed), tries, *executed.shape[1:]))
        whole = xp.concatenate([first, continuations], axis=2)
        whole = whole.reshape(count, branches * tries, *whole.shape[2:])
        return sliceable(rolled_returns(simulator, state, now, whole)).reshape(-1, tries)

    sequels = for_each_candidate(moments.sequels).astype(actions.dtype)
    if guide.is_recorded:
        return fetched(returns(sequels[:, None])).reshape(count, branches)
    moved = simulator.advance(simulator.restore(for_each_candidate(moments.snapshots)), executed)
    found = [guide.policy_actions(moved.state, guide.horizon)] if guide.reacts else []
    if guide.kind != "policy":
        reached = np.nan_to_num(fetched(moved.states)[:, -1], posinf=0, neginf=0)
        at = Situation(moved.state, reached, for_each_candidate(keys))
        found += [sequels, guide.improved(at, sequels, 0, returns)]
    return np.fmax.reduce(fetched(returns(np.stack(found, 1))), axis=1).reshape(count, branches)
