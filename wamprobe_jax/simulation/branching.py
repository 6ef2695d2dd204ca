"""The `generate` stage: from random keys to starts, branches, their rollouts and their returns."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.suite import Array
from wamprobe_jax.core.task import Task
from wamprobe_jax.placement import sliceable
from wamprobe_jax.programs import Program, storable
from wamprobe_jax.simulation.around import actions_around, branch_function, users_actions
from wamprobe_jax.simulation.families import branch_actions
from wamprobe_jax.simulation.outcomes import EpisodeSteps, outcomes
from wamprobe_jax.simulation.rollout import WorldSimulator
from wamprobe_jax.simulation.shapes import check_rollout, check_starts
from wamprobe_jax.simulation.simulator import EpisodeRollout, Simulator, Starts, State


class Branching(NamedTuple):
    """How a split's branches are drawn. These are arrays, so that splits share a program."""

    families: Array
    """[K]"""
    reach: Array
    """The factor on the motion of every branch but the expert's."""
    steps: Array
    """How many of the horizon's steps count."""
    spread: Array | None = None
    """With one, branches follow a BranchRule, and not the families of an arm."""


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


def _padded(array: Array, history: int) -> Array:
    """[N, history, ...]. A task with a shorter history repeats its oldest step."""
    steps = np.arange(array.shape[1] - history, array.shape[1])
    return array if steps[0] == 0 else array[:, np.maximum(steps, 0)]


@Program
def _actions(
    keys: Array, branching: Branching, history: Array, expert: Array, *, task: Task
) -> Array:
    """The [N, K, H, A] actions of every branch."""
    # `noisy-linear` hashes the bits of actions. With these barriers, the programs around this one
    # cannot change how it rounds.
    no_op, expert = jax.lax.optimization_barrier((task.layout.no_op(history[:, -1], jnp), expert))
    spec, (families, reach, _, spread) = task.layout.action, branching
    if spread is None:
        actions = branch_actions(spec, keys, families, expert, no_op, reach)
    else:
        actions = actions_around(spec, keys, families, expert, no_op, reach * spread)
    return jax.lax.optimization_barrier(actions)


@Program
def _suite_arrays(
    past: _Past,
    actions: Array,
    futures: Array,
    unstable: Array,
    episode: EpisodeSteps | None,
    branching: Branching,
    *,
    task: Task,
    history: int,
) -> dict[str, Array]:
    """The arrays of a Suite."""
    initial, horizon = past.history[:, -1], actions.shape[2]
    valid = ~unstable[:, :, None] & (np.arange(horizon) < branching.steps)[None, None]
    of_episode: dict[str, Array] = {}
    if episode is not None:
        episode, valid = episode.within(valid)
        of_episode = {"rewards": episode.rewards, "terminated": episode.terminated}
        of_episode["step_successes"] = episode.successes
    # Masked entries must be finite.
    is_kept = valid if of_episode else ~unstable[:, :, None]
    futures = jnp.where(is_kept[..., None], futures, initial[:, None, None])
    returns, successes = outcomes(task, futures, initial, valid, tuple(range(1, horizon + 1)))
    if episode is not None:
        returns = episode.rewards.sum(2)
        successes = successes if episode.successes is None else episode.successes.any(2)

    is_real = np.arange(history) >= history - past.history.shape[1]
    visible = _padded(past.visible, history) & is_real[None, :, None]
    lead_in = jnp.concatenate([task.layout.no_op(initial, jnp)[:, None], past.actions], axis=1)
    lead_in = lead_in.astype(actions.dtype)
    arrays = {
        "valid": valid,
        "actions": actions,
        "futures": futures,
        "initial": initial,
        "history": jnp.where(visible, _padded(past.history, history), 0),
        "visible": visible,
        "past_actions": _padded(lead_in, history)[:, 1:],
        "families": jnp.broadcast_to(branching.families[None], unstable.shape),
        "returns": returns,
        "successes": successes,
        "unstable": unstable,
    }
    if not task.layout.size:  # All that it observes is frames.
        arrays |= dict.fromkeys(("futures", "initial", "history", "visible"))
    return arrays | of_episode


def simulate(
    simulator: Simulator,
    keys: Array,
    branching: Branching,
    split: str,
    numbers: Array,
    *,
    horizon: int,
    history: int,
) -> Simulated:
    """Simulate the contexts with these [N, 4] keys. The simulator may work on the host."""
    task, starts = simulator.task, sliceable(simulator.starts(keys[:, :2], split, numbers, horizon))
    check_starts(task, starts, len(keys), horizon)
    if function := branch_function(simulator):
        actions = users_actions(function, task, keys[:, 2:], starts, len(branching.families))
    else:
        actions = _actions(keys[:, 2:], branching, starts.history, starts.expert_actions, task=task)
    return rolled_out(simulator, starts, actions, branching, history=history)


def rolled_out(
    simulator: Simulator,
    starts: Starts,
    actions: Array,
    branching: Branching,
    *,
    history: int,
    lost: Array | None = None,
) -> Simulated:
    """Run [N, K, H, A] actions from these starts. [N, K] `lost` branches count as unstable."""
    task = simulator.task
    rolled: Any = simulator.rollout(starts.state, sliceable(actions))
    check_rollout(simulator, rolled, actions.shape[:3])
    states, poses, unstable = rolled[:3]
    unstable = unstable if lost is None else sliceable(unstable) | lost
    episode = EpisodeSteps.of(rolled) if isinstance(rolled, EpisodeRollout) else None
    past = _Past(starts.history, starts.visible, starts.past_actions)
    arrays = _suite_arrays(
        past, actions, states, unstable, episode, branching, task=task, history=history
    )
    # Poses stay out of the program, which would cut a host simulator's to 32 bits.
    history_poses = _padded(starts.poses, history)
    future_poses = None if poses is states else poses
    labels = (starts.phases, starts.episodes, starts.instructions)
    return Simulated(arrays, starts.state, history_poses, future_poses, *labels)


@Program
def simulate_world(
    keys: Array, branching: Branching, *, world: Any, scenes: str, horizon: int, history: int
) -> Simulated:
    """`simulate` as one program, for a World or for a Simulator that says `is_one_program`.

    Its `state` is a list of leaves, which is all a snapshot needs.
    """
    simulator = WorldSimulator(world) if hasattr(world, "reset") else world
    simulated = simulate(simulator, keys, branching, scenes, None, horizon=horizon, history=history)
    return simulated._replace(state=jax.tree.leaves(simulated.state))
