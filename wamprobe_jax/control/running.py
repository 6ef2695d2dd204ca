"""On the host, spends no simulation and few model calls on the episodes that have ended.

Arrays keep a row for every episode, since each new shape would compile the planner again.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from wamprobe_jax.control.scorers import Decision
from wamprobe_jax.core.suite import Array
from wamprobe_jax.placement import fetched
from wamprobe_jax.simulation.pytrees import take
from wamprobe_jax.simulation.simulator import Simulator


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RunningState:
    """A simulator's state from which the episodes that have ended are left out."""

    state: Any = dataclasses.field(metadata={"static": True})
    """The simulator's own, of the running episodes alone."""
    running: np.ndarray
    """[N]"""

    def filled(self, arrays: Any) -> Any:
        """Arrays of the running episodes with N rows again. An ended one copies a neighbour's."""
        if self.running.all():
            return arrays
        return take(arrays, np.maximum(np.cumsum(self.running) - 1, 0))


class RunningOnly:
    """A host simulator whose state is a RunningState."""

    def __init__(self, simulator: Any) -> None:
        self._simulator = simulator

    def __getattr__(self, name: str) -> Any:
        attribute = getattr(self._simulator, name)
        if name == "expert_actions":  # Not a method, since some simulators must go without it.
            return lambda state, horizon: state.filled(attribute(state.state, horizon))
        return RunningOnly(attribute) if name == "without_frames" else attribute

    def rollout(self, state: RunningState, actions: Array) -> Any:
        return state.filled(self._simulator.rollout(state.state, fetched(actions)[state.running]))

    def advance(self, state: RunningState, actions: Array) -> Any:
        moved = self._simulator.advance(state.state, fetched(actions)[state.running])
        arrays = state.filled(moved._replace(state=None))
        return arrays._replace(state=RunningState(moved.state, state.running))

    def without_ended(self, state: RunningState, running: np.ndarray) -> RunningState:
        """The state of only those episodes that are still `running`."""
        kept = running[state.running]
        if kept.all() or not kept.any():
            return state
        rows, leaves = np.flatnonzero(kept), jax.tree.leaves(state.state)
        if leaves and all(getattr(leaf, "shape", ())[:1] == kept.shape for leaf in leaves):
            return RunningState(take(state.state, rows), running)
        snapshots = self._simulator.snapshot(state.state)
        return RunningState(self._simulator.restore(snapshots[rows]), running)


def running_scores(
    score: Callable[..., Array],
    simulator: Simulator,
    decision: Decision,
    actions: Array,
    round_: Array,
) -> Array:
    """[N, K] scores from a smaller batch, which halves so that a model meets few sizes."""
    running = fetched(decision.running)
    size = len(running)
    while size > 1 and running.sum() <= size // 2:
        size //= 2
    if size == len(running):
        return score(simulator, decision, actions, round_)
    rows = np.sort(np.argsort(~running, kind="stable")[:size])
    fewer = take(decision._replace(texts=None), rows)._replace(texts=decision.texts.take(rows))
    scores = np.zeros(actions.shape[:2], np.float32)
    scores[rows] = score(simulator, fewer, take(actions, rows), round_)
    return scores
