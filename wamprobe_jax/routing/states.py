"""The state of routed episodes between calls, and the scenes that they start from."""

import enum
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.errors import unknown_name
from wamprobe_jax.core.limits import MAX_CONTEXTS, MAX_SEED, check_range
from wamprobe_jax.core.suite import Array
from wamprobe_jax.routing.batches import BATCH, in_batches, joined, take
from wamprobe_jax.routing.families import PHASES, Window
from wamprobe_jax.routing.problem import Problem
from wamprobe_jax.simulation.contexts import world_keys
from wamprobe_jax.simulation.simulator import Starts, State


class Ending(enum.IntEnum):
    """How a call ended. Only the first leaves the episode open. From `RAISED` on, it failed."""

    HANDED_OVER = 0
    SUCCEEDED = 1
    TASK_FAILED = 2
    EPISODE_LIMIT = 3
    RAISED = 4
    OUT_OF_STEPS = 5
    BAD_OUTPUT = 6
    UNSTABLE = 7


class EpisodeStates(NamedTuple):
    """N episodes between calls. `state`, `truth` and `earned` are privileged."""

    state: State
    """The simulator's. Where a family reads earlier steps or frames, it is a `WithPast`."""
    truth: Array
    """`[N, D]` with nothing hidden."""
    earned: Array
    """`[N, 3]` booleans, in the order of `Weights`."""
    observation: Array
    """`[N, D]` as families see it: with zeros where hidden, and with a camera's errors."""
    notes: Array
    phase: Array
    steps: Array
    calls: Array
    key: Array
    ending: Array
    """That of the last call."""


class Past(NamedTuple):
    """The last T steps of N episodes, up to the present. Those before the start are hidden."""

    observations: np.ndarray
    visible: np.ndarray
    poses: np.ndarray | None
    """`[N, T, P]` to render, if a family reads frames."""
    actions: np.ndarray
    """`[N, T - 1, A]`"""
    steps: np.ndarray
    """`[N]`: how many steps have been seen, counting the start."""

    def then(self, observation: Array, visible: Array, pose: Array | None, action: Array) -> "Past":
        """The window after one more step."""

        def slid(window: np.ndarray, new: np.ndarray) -> np.ndarray:
            return np.concatenate([window, new[:, None].astype(window.dtype)], 1)[:, 1:]

        windows = jax.tree.map(slid, self[:-1], (observation, visible, pose, action))
        return Past._make([*windows, self.steps + 1])

    def last(self, steps: int) -> "Past":
        first = self.observations.shape[1] - steps
        return Past._make([*jax.tree.map(lambda window: window[:, first:], self[:-1]), self.steps])


class WithPast(NamedTuple):
    physics: State
    past: Past


def split_past(state: State) -> tuple[State, Past | None]:
    """The simulator's own state, and the earlier steps if any are kept."""
    return state if isinstance(state, WithPast) else (state, None)


def with_past(physics: State, past: Past | None) -> State:
    return physics if past is None else WithPast(physics, past)


@functools.partial(jax.jit, static_argnames="problem")
def observed(problem: Problem, truth: Array, visible: Array, key: Array, steps: Array) -> jax.Array:
    """What families see of `[N, D]` states, after so many steps of the episodes with these keys."""
    if problem.camera is not None:
        truth = jax.vmap(functools.partial(problem.camera.read, problem.layout))(truth, key, steps)
    return jnp.where(visible, truth, 0)


def _starts(problem: Problem, split: str, keys: np.ndarray) -> Starts:
    """From the reset, where the simulator's contexts lie in the middle of episodes."""
    simulator, numbers = problem.simulator, np.arange(len(keys))
    names = ("reset_starts", "episode_starts", "starts")
    begin = next(getattr(simulator, name) for name in names if hasattr(simulator, name))

    def batch(rows: np.ndarray) -> Starts:
        return begin(keys[rows], split, rows, 1)._replace(instructions=None)

    if problem.is_traceable:
        return in_batches(lambda rows, _: batch(rows), numbers)
    return joined([batch(numbers[first : first + BATCH]) for first in numbers[::BATCH]])


def _first_past(problem: Problem, now: EpisodeStates, starts: Starts, window: Window) -> Past:
    def repeated(array: np.ndarray) -> np.ndarray:
        return np.repeat(array[:, None], window.steps, 1)

    visible, action = repeated(starts.visible[:, -1]), problem.layout.action
    visible[:, :-1] = False
    poses = repeated(starts.poses[:, -1]) if window.has_frames else None
    actions = np.zeros((len(visible), window.steps - 1, action.size), action.dtype)
    return Past(repeated(now.observation), visible, poses, actions, now.steps + 1)


def scenes(
    problem: Problem,
    split: str,
    count: int,
    seed: int,
    stream: str = "",
    *,
    distinct: int | None = None,
    window: Window | None = None,
) -> EpisodeStates:
    """The starts of `count` episodes. Splits, seeds and streams each draw scenes of their own.

    With `distinct`, every stream of a seed takes turns among the same so many scenes. Each episode
    still has its own key, and so its own camera errors and samples.
    """
    simulator = problem.simulator
    if split not in simulator.splits:
        raise unknown_name("split", split, simulator.splits)
    check_range("The number of scenes", count, 1, MAX_CONTEXTS)
    check_range("seed", seed, 0, MAX_SEED)
    numbers = np.arange(count)
    keys = world_keys(simulator.task, f"{split}-{stream}", numbers, seed)
    if distinct is None:
        starts = _starts(problem, split, keys[:, :2])
    else:
        check_range("The number of distinct scenes", distinct, 1, MAX_CONTEXTS)
        shared = world_keys(simulator.task, f"{split}-revisited", numbers[:distinct], seed)
        starts = take(_starts(problem, split, shared[:, :2]), numbers % distinct)
    zeros = functools.partial(np.zeros, count, np.int32)
    truth, key = starts.history[:, -1].astype(np.float32), keys[:, 2:]
    first_look = (truth, starts.visible[:, -1], key, zeros())
    now = EpisodeStates(
        state=starts.state,
        truth=truth,
        earned=np.zeros((count, 3), bool),
        observation=in_batches(lambda batch, _: observed(problem, *batch), first_look),
        notes=np.zeros((count, problem.notes_size), np.float32),
        phase=zeros() + PHASES.index(problem.phases[0]),
        steps=zeros(),
        calls=zeros(),
        key=key,
        ending=zeros(),
    )
    if window is None:
        return now
    return now._replace(state=WithPast(now.state, _first_past(problem, now, starts, window)))
