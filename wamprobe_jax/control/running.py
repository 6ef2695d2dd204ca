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


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RunningState:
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
        found = getattr(self._simulator, name)
        if name == "expert_actions":  # Not a method, since some simulators must go without it.
            return lambda own, horizon: own.filled(found(own.state, horizon))
        return RunningOnly(found) if name == "without_frames" else found

    def rollout(self, own: RunningState, actions: Array) -> Any:
        return own.filled(self._simulator.rollout(own.state, fetched(actions)[own.running]))

    def advance(self, own: RunningState, actions: Array) -> Any:
        moved = self._simulator.advance(own.state, fetched(actions)[own.running])
        arrays = own.filled(moved._replace(state=None))
        return arrays._replace(state=RunningState(moved.state, own.running))

    def without_ended(self, own: RunningState, running: np.ndarray) -> RunningState:
        """Only those that are still `running`."""
        kept = running[own.running]
        if kept.all() or not kept.any():
            return own
        rows, leaves = np.flatnonzero(kept), jax.tree.leaves(own.state)
        if leaves and all(getattr(leaf, "shape", ())[:1] == kept.shape for leaf in leaves):
            return RunningState(take(own.state, rows), running)
        snapshots = self._simulator.snapshot(own.state)
        return RunningState(self._simulator.restore(snapshots[rows]), running)


def running_scores(
    score: Callable[..., Array], simulator: Any, decision: Decision, actions: Array, round_: Array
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
