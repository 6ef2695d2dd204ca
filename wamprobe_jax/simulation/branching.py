"""The `generate` stage: from random keys to starts, branches, their rollouts and their returns."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.suite import Array
from wamprobe_jax.core.task import Task
from wamprobe_jax.placement import sliceable
from wamprobe_jax.programs import Program, storable
from wamprobe_jax.simulation.families import branch_actions
from wamprobe_jax.simulation.outcomes import outcomes
from wamprobe_jax.simulation.rollout import WorldSimulator
from wamprobe_jax.simulation.simulator import EpisodeRollout, Simulator, State, World


class Branching(NamedTuple):
    """How a split's branches are drawn. These are arrays, so that splits share a program."""

    families: Array
    """[K]"""
    reach: Array
    """The factor on the motion of every branch but the expert's."""
    steps: Array
    """How many of the horizon's steps count."""


@storable
class Simulated(NamedTuple):
    """What one batch of physics gives."""

    arrays: dict[str, Array]
    """Those of the Suite."""
    state: State
    history_poses: Array
    future_poses: Array | None
    """None where they are the futures."""
    phases: Array
    episodes: Array
    instructions: np.ndarray | None


class _Past(NamedTuple):
    """The arrays of Starts that lead up to the start."""

    history: Array
    visible: Array
    actions: Array
    poses: Array


@Program
def _actions(
    keys: Array, branching: Branching, history: Array, expert: Array, *, task: Task
) -> Array:
    # `noisy-linear` hashes the bits of actions. With these barriers, the programs around this one
    # cannot change how it rounds.
    no_op, expert = jax.lax.optimization_barrier((task.layout.no_op(history[:, -1], jnp), expert))
    spec, (families, reach, _) = task.layout.action, branching
    return jax.lax.optimization_barrier(branch_actions(spec, keys, families, expert, no_op, reach))


@Program
def _suite_arrays(
    past: _Past,
    actions: Array,
    futures: Array,
    unstable: Array,
    episode: tuple[Array, Array] | None,
    branching: Branching,
    *,
    task: Task,
    history: int,
) -> tuple[dict[str, Array], Array]:
    """The arrays of a Suite, and the poses of its history. `episode` holds rewards and ends."""
    initial, horizon = past.history[:, -1], actions.shape[2]
    valid = ~unstable[:, :, None] & (np.arange(horizon) < branching.steps)[None, None]
    own = {}
    if episode is not None:
        rewards, ends = episode[0], episode[1].astype(bool)
        valid &= jnp.cumsum(ends, axis=2) - ends == 0
        own = {"rewards": jnp.where(valid, rewards, 0), "terminated": ends & valid}
    # Masked entries must be finite.
    is_kept = valid if own else ~unstable[:, :, None]
    futures = jnp.where(is_kept[..., None], futures, initial[:, None, None])
    returns, successes = outcomes(task, futures, initial, valid, tuple(range(1, horizon + 1)))

    # Tasks with a shorter history repeat their oldest step, marked hidden.
    steps = np.arange(past.history.shape[1] - history, past.history.shape[1])

    def padded(array: Array) -> Array:
        return array if steps[0] == 0 else array[:, np.maximum(steps, 0)]

    visible = padded(past.visible) & (steps >= 0)[None, :, None]
    lead_in = jnp.concatenate([task.layout.no_op(initial, jnp)[:, None], past.actions], axis=1)
    arrays = {
        "valid": valid,
        "actions": actions,
        "futures": futures,
        "initial": initial,
        "history": jnp.where(visible, padded(past.history), 0),
        "visible": visible,
        "past_actions": padded(lead_in)[:, 1:],
        "families": jnp.broadcast_to(branching.families[None], unstable.shape),
        "returns": own["rewards"].sum(2) if own else returns,
        "successes": successes,
        "unstable": unstable,
    }
    return arrays | own, padded(past.poses)


def simulate(
    simulator: Simulator,
    keys: Array,
    branching: Branching,
    split: str,
    numbers: Any,
    *,
    horizon: int,
    history: int,
) -> Simulated:
    """Simulate the contexts with these [N, 4] keys. The simulator may work on the host."""
    task, starts = simulator.task, sliceable(simulator.starts(keys[:, :2], split, numbers, horizon))
    actions = _actions(keys[:, 2:], branching, starts.history, starts.expert_actions, task=task)
    rolled: Any = simulator.rollout(starts.state, sliceable(actions))
    states, poses, unstable = rolled[:3]
    episode = (rolled.rewards, rolled.terminated) if isinstance(rolled, EpisodeRollout) else None
    past = _Past(starts.history, starts.visible, starts.past_actions, starts.poses)
    arrays, history_poses = _suite_arrays(
        past, actions, states, unstable, episode, branching, task=task, history=history
    )
    future_poses = None if poses is states else poses
    labels = (starts.phases, starts.episodes, starts.instructions)
    return Simulated(arrays, starts.state, history_poses, future_poses, *labels)


@Program
def simulate_world(
    keys: Array, branching: Branching, *, world: World, scenes: str, horizon: int, history: int
) -> Simulated:
    """`simulate` as one program. Its `state` is a list of leaves, which is all a snapshot needs."""
    sizes = {"horizon": horizon, "history": history}
    made = simulate(WorldSimulator(world), keys, branching, scenes, None, **sizes)
    return made._replace(state=jax.tree.leaves(made.state))
