"""One call of a family: closed loop, batched over episodes, until it hands over or fails."""

import enum
import functools
from collections.abc import Callable, Sequence
from dataclasses import astuple
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.limits import MAX_CONTEXTS, MAX_SEED, check_range
from wamprobe_jax.routing import answers
from wamprobe_jax.routing.families import KEEP, PHASES, Family, View, phase_indices
from wamprobe_jax.routing.problem import Problem
from wamprobe_jax.simulation.contexts import world_keys

BATCH = 128
"""Episodes in each compiled call. It is fixed, so that no number of episodes compiles anew."""
MAX_FAMILIES = 16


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

    state: Any
    truth: Any
    """`[N, D]` with nothing hidden."""
    earned: Any
    """`[N, 3]` booleans, in the order of `Weights`."""
    observation: Any
    """`[N, D]` with zeros where hidden."""
    notes: Any
    phase: Any
    steps: Any
    calls: Any
    key: Any
    ending: Any
    """That of the last call."""


class _Call(NamedTuple):
    now: EpisodeStates
    memory: Any
    step: Any
    active: Any


def take(tree: Any, rows: Any) -> Any:
    return jax.tree.map(lambda array: array[rows], tree)


def put(tree: Any, rows: Any, values: Any) -> None:
    for array, own in zip(jax.tree.leaves(tree), jax.tree.leaves(values), strict=True):
        array[rows] = own


def joined(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *trees)


def in_batches(function: Callable[[Any, np.ndarray], Any], tree: Any) -> Any:
    """`function(batch, is_real)` on batches padded with repeats. The result is in NumPy."""
    count = len(jax.tree.leaves(tree)[0])
    batches = np.arange(-(-count // BATCH) * BATCH).reshape(-1, BATCH)
    parts = [function(take(tree, np.minimum(rows, count - 1)), rows < count) for rows in batches]
    return take(joined(parts), slice(count))


def scenes(problem: Problem, split: str, count: int, seed: int, stream: str = "") -> EpisodeStates:
    """The starts of `count` episodes. Splits, seeds and streams never share a scene."""
    simulator = problem.simulator
    if split not in simulator.splits:
        raise unknown_name("split", split, simulator.splits)
    check_range("The number of scenes", count, 1, MAX_CONTEXTS)
    check_range("seed", seed, 0, MAX_SEED)
    indices = np.arange(count)
    keys = world_keys(simulator.task, f"{split}-{stream}", indices, seed)
    starts = in_batches(
        lambda own, _: simulator.starts(own[0], split, own[1], 1), (keys[:, :2], indices)
    )
    zeros = functools.partial(np.zeros, count, np.int32)
    return EpisodeStates(
        state=starts.state,
        truth=starts.history[:, -1].astype(np.float32),
        earned=np.zeros((count, 3), bool),
        observation=np.where(starts.visible[:, -1], starts.history[:, -1], 0).astype(np.float32),
        notes=np.zeros((count, problem.notes_size), np.float32),
        phase=zeros() + PHASES.index(problem.phases[0]),
        steps=zeros(),
        calls=zeros(),
        key=keys[:, 2:],
        ending=zeros(),
    )


def _where(rows: jax.Array, chosen: Any, otherwise: Any) -> Any:
    def select(new: jax.Array, old: jax.Array) -> jax.Array:
        return jnp.where(rows.reshape(-1, *(1,) * (old.ndim - 1)), new, old).astype(old.dtype)

    return jax.tree.map(select, chosen, otherwise)


def _seen(call: _Call) -> View:
    now = call.now
    key = now.key ^ now.key.__array_namespace__().stack([now.calls, now.steps], 1).astype("uint32")
    return View(now.observation, now.notes, call.memory, now.phase, call.step, key)


@functools.partial(jax.jit, static_argnames="problem")
def _apply(problem: Problem, call: _Call, answer: answers.Answers, max_steps: int) -> _Call:
    """One step of each active episode, or the end of its call."""
    now, hands_over = call.now, answer.hand_over != KEEP
    is_known = jnp.isin(answer.hand_over, np.array(phase_indices(problem.phases)))
    is_sound = jnp.where(hands_over, is_known, jnp.isfinite(answer.action).all(1))
    is_sound &= jnp.isfinite(answer.notes).all(1)
    is_heard = call.active & is_sound & ~answer.raised
    acts = is_heard & ~hands_over & (call.step < max_steps) & (now.steps < problem.max_steps)

    action = jnp.where(acts[:, None], answer.action, 0)
    moved = problem.simulator.advance(now.state, action[:, None])
    is_unstable = acts & ~jnp.isfinite(moved.states[:, 0]).all(1)
    stepped = acts & ~is_unstable
    truth = _where(stepped, moved.states[:, 0], now.truth)
    notes = _where(is_heard, answer.notes, now.notes)
    met = problem.judge(jnp.concatenate([truth, notes], 1), jnp) & is_heard[:, None]
    reasons = {
        Ending.RAISED: answer.raised,
        Ending.BAD_OUTPUT: ~is_sound,
        Ending.UNSTABLE: is_unstable,
        Ending.SUCCEEDED: met[:, 2],
        Ending.TASK_FAILED: met[:, 3],
        Ending.HANDED_OVER: hands_over & (now.calls < problem.max_calls),
        Ending.OUT_OF_STEPS: ~hands_over & (call.step >= max_steps),
        Ending.EPISODE_LIMIT: ~acts,
    }
    ending = jnp.select(list(reasons.values()), [int(reason) for reason in reasons], -1)
    ends = call.active & (ending >= 0)
    after = now._replace(
        state=_where(stepped, moved.state, now.state),
        truth=truth,
        earned=now.earned | met[:, :3],
        observation=_where(stepped, jnp.where(moved.visible[:, 0], truth, 0), now.observation),
        notes=notes,
        phase=_where(is_heard & hands_over, answer.hand_over, now.phase),
        steps=now.steps + acts,
        ending=_where(ends, ending, now.ending),
    )
    return _Call(after, answer.memory, call.step + acts, call.active & ~ends)


@functools.partial(jax.jit, static_argnames=("problem", "family"))
def _traced_call(problem: Problem, family: Family, call: _Call) -> EpisodeStates:
    def step(call: _Call) -> _Call:
        answer = answers.traced_answers(problem, family, _seen(call))
        return _apply(problem, call, answer, family.max_steps)

    return jax.lax.while_loop(lambda call: call.active.any(), step, call).now


@functools.partial(jax.jit, static_argnames="problem")
def _features(problem: Problem, observation: jax.Array, notes: jax.Array) -> jax.Array:
    if (describe := problem.features) is None:
        return jnp.concatenate([observation, notes], 1)
    return jax.vmap(lambda *own: jnp.ravel(describe(*problem.named(*own))))(observation, notes)


class Runner:
    """A problem with its families. A phase that allows none of them is refused.

    `endings[F, len(Ending)]` counts every call so far, and `errors` describes each family's first
    exception.
    """

    def __init__(self, problem: Problem, families: Sequence[Family]) -> None:
        self.problem, self.families = problem, tuple(families)
        check_range("The number of families", len(self.families), 1, MAX_FAMILIES)
        self.names = [family.name for family in self.families]
        if len(set(self.names)) < len(self.names):
            raise InputError(f"Each family needs a name of its own, but they are {self.names}.")
        self.allowed = np.array([[p in own.phases for own in self.families] for p in PHASES])
        for phase in problem.phases:
            if not self.allowed[PHASES.index(phase)].any():
                raise InputError(
                    f"The phase {phase!r} allows none of the families {self.names}. Add one that "
                    "lists it in `phases`."
                )
        self.endings = np.zeros((len(self.families), len(Ending)), np.int64)
        self.errors: dict[str, str] = {}
        self._untraceable: dict[Family, bool] = {}

    def scenes(self, split: str, count: int, *, seed: int = 0, stream: str = "") -> EpisodeStates:
        return scenes(self.problem, split, count, seed, stream)

    def returns(self, now: EpisodeStates) -> np.ndarray:
        """`[N]` reward earned so far."""
        return now.earned @ np.array(astuple(self.problem.weights), np.float32)

    def features(self, now: EpisodeStates) -> np.ndarray:
        """`[N, C]`: all that a coordinator gets. None of it is privileged."""
        problem = self.problem
        own = in_batches(lambda seen, _: _features(problem, *seen), (now.observation, now.notes))
        if not np.isfinite(own).all():
            raise InputError("The problem's `features` gave NaN or infinity. Keep them finite.")
        clock = (now.steps / problem.max_steps, now.calls / problem.max_calls)
        return np.column_stack([own, np.eye(len(PHASES))[now.phase], *clock]).astype(np.float32)

    def call(self, now: EpisodeStates, chosen: np.ndarray) -> EpisodeStates:
        """Run family `chosen[n]` in open episode n. `now` stays as it is."""
        chosen = np.asarray(chosen)
        if (
            chosen.shape != now.phase.shape
            or chosen.dtype.kind not in "iu"
            or not np.isin(chosen, range(len(self.families))).all()
        ):
            raise InputError(f"Choose for each episode one index into the families {self.names}.")
        if len(barred := np.flatnonzero(~self.allowed[now.phase, chosen])):
            name, phase = self.names[chosen[barred[0]]], PHASES[now.phase[barred[0]]]
            raise InputError(f"The family {name!r} is not allowed in the phase {phase!r}.")
        if (now.ending != Ending.HANDED_OVER).any():
            raise InputError("An episode that has ended takes no more calls.")
        after = jax.tree.map(np.array, now)
        for index, family in enumerate(self.families):
            if len(rows := np.flatnonzero(chosen == index)):
                put(after, rows, in_batches(functools.partial(self._run, family), take(now, rows)))
        np.add.at(self.endings, (chosen, after.ending), 1)
        return after

    def branch(self, now: EpisodeStates) -> tuple[np.ndarray, np.ndarray, EpisodeStates]:
        """Every allowed family from each of the same states: the rows, families and outcomes."""
        rows, chosen = np.nonzero(self.allowed[now.phase])
        return rows, chosen, self.call(take(now, rows), chosen)

    def _run(self, family: Family, now: EpisodeStates, active: np.ndarray) -> EpisodeStates:
        memory, step = np.zeros((BATCH, family.memory), np.float32), np.zeros(BATCH, np.int32)
        call, problem = _Call(now._replace(calls=now.calls + 1), memory, step, active), self.problem
        if family.traceable and not self._raises_when_traced(family, call):
            return _traced_call(problem, family, call)
        while len(rows := np.flatnonzero(call.active)):
            if family.traceable:
                answer = answers.raised_answers(problem, _seen(call))
            else:
                answer = answers.python_answers(problem, family, _seen(call), rows, self.errors)
            call = jax.device_get(_apply(problem, call, answer, family.max_steps))
        return call.now

    def _raises_when_traced(self, family: Family, call: _Call) -> bool:
        """Traced alone, so that a fault of the simulator is never put down to a family."""
        if family not in self._untraceable:
            self._untraceable[family] = False
            try:
                ask = functools.partial(answers.traced_answers, self.problem, family)
                jax.eval_shape(ask, _seen(call))
            except Exception as error:
                self._untraceable[family] = True
                self.errors[family.name] = answers.describe(error)
        return self._untraceable[family]
