"""One step of a batch of calls. The rules are compiled, and only the physics may be on the host."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.suite import Array
from wamprobe_jax.routing.answers import Answers, traced_answers
from wamprobe_jax.routing.batches import Tree, put, take
from wamprobe_jax.routing.families import KEEP, Family, View, phase_indices
from wamprobe_jax.routing.problem import Problem
from wamprobe_jax.routing.states import Ending, EpisodeStates, observed, split_past
from wamprobe_jax.simulation.shapes import check_advanced
from wamprobe_jax.simulation.simulator import Advanced, EpisodeAdvanced


class Calls(NamedTuple):
    """N calls in progress."""

    now: EpisodeStates
    memory: Array
    step: Array
    active: Array

    @property
    def view(self) -> View:
        """What the family sees, with arrays in place of named fields."""
        now = self.now
        clock = now.key.__array_namespace__().stack([now.calls, now.steps], 1).astype("uint32")
        return View(now.observation, now.notes, self.memory, now.phase, self.step, now.key ^ clock)


class _Decision(NamedTuple):
    action: Array
    acts: Array
    is_sound: Array


class _Outcome(NamedTuple):
    """What one step of the simulator showed, as `[N, ...]` arrays."""

    truth: Array
    visible: Array
    succeeded: Array
    terminated: Array
    truncated: Array

    @classmethod
    def of(cls, moved: Advanced | EpisodeAdvanced) -> "_Outcome":
        flags = (getattr(moved, name, None) for name in ("successes", "terminated", "truncated"))
        unset = np.zeros(len(moved.states), bool)
        raised = (unset if flag is None else flag[:, 0] != 0 for flag in flags)
        return cls(moved.states[:, 0].astype(np.float32), moved.visible[:, 0], *raised)


def _where(rows: jax.Array, chosen: Tree, otherwise: Tree) -> Tree:
    def select(new: jax.Array, old: jax.Array) -> jax.Array:
        return jnp.where(rows.reshape(-1, *(1,) * (old.ndim - 1)), new, old).astype(old.dtype)

    return jax.tree.map(select, chosen, otherwise)


@functools.partial(jax.jit, static_argnames="problem")
def _decide(problem: Problem, calls: Calls, answer: Answers, max_steps: int) -> _Decision:
    """Which episodes act, and with what. The others get an action that any simulator takes."""
    spec, hands_over = problem.layout.action, answer.hand_over != KEEP
    is_known = jnp.isin(answer.hand_over, np.array(phase_indices(problem.phases)))
    is_valid = jnp.isfinite(answer.action)
    if spec.choices:
        is_valid = (answer.action >= 0) & (answer.action < np.array([spec.choices]))
        is_valid &= answer.action % 1 == 0
    is_sound = jnp.where(hands_over, is_known, is_valid.all(1)) & jnp.isfinite(answer.notes).all(1)
    has_time = (calls.step < max_steps) & (calls.now.steps < problem.max_steps)
    acts = calls.active & is_sound & ~answer.raised & ~hands_over & has_time
    action = jnp.where(acts[:, None], answer.action, 0).astype(spec.dtype)
    return _Decision(action, acts, is_sound)


@functools.partial(jax.jit, static_argnames="problem")
def _settle(
    problem: Problem,
    calls: Calls,
    answer: Answers,
    max_steps: int,
    decision: _Decision,
    outcome: _Outcome,
) -> tuple[Calls, jax.Array]:
    """The calls after a step, but for the simulator's state, and in which rows that has changed."""
    now, acts, hands_over = calls.now, decision.acts, answer.hand_over != KEEP
    is_heard = calls.active & decision.is_sound & ~answer.raised
    is_unstable = acts & ~jnp.isfinite(outcome.truth).all(1)
    stepped = acts & ~is_unstable
    truth = _where(stepped, outcome.truth, now.truth)
    notes = _where(is_heard, answer.notes, now.notes)
    met = problem.judge(jnp.concatenate([truth, notes], 1), jnp) & is_heard[:, None]
    if problem.uses_success_flag:
        met = met.at[:, 2].set(stepped & outcome.succeeded)
    # The first reason that holds is the ending.
    reasons = {
        Ending.RAISED: answer.raised,
        Ending.BAD_OUTPUT: ~decision.is_sound,
        Ending.UNSTABLE: is_unstable,
        Ending.SUCCEEDED: met[:, 2],
        Ending.TASK_FAILED: met[:, 3] | (stepped & outcome.terminated),
        Ending.HANDED_OVER: hands_over & (now.calls < problem.max_calls),
        Ending.OUT_OF_STEPS: ~hands_over & (calls.step >= max_steps),
        Ending.EPISODE_LIMIT: ~acts | outcome.truncated,
    }
    ending = jnp.select(list(reasons.values()), [int(reason) for reason in reasons], -1)
    ends, steps = calls.active & (ending >= 0), now.steps + acts
    seen = observed(problem, truth, outcome.visible, now.key, steps)
    after = now._replace(
        truth=truth,
        earned=now.earned | met[:, :3],
        observation=_where(stepped, seen, now.observation),
        notes=notes,
        phase=_where(is_heard & hands_over, answer.hand_over, now.phase),
        steps=steps,
        ending=_where(ends, ending, now.ending),
    )
    return Calls(after, answer.memory, calls.step + acts, calls.active & ~ends), stepped


def _with_state(calls: Calls, state: object) -> Calls:
    return calls._replace(now=calls.now._replace(state=state))


@functools.partial(jax.jit, static_argnames="problem")
def compiled_step(problem: Problem, calls: Calls, answer: Answers, max_steps: int) -> Calls:
    """Step each active episode or end its call, in a simulator that can be traced."""
    decision = _decide(problem, calls, answer, max_steps)
    moved = problem.simulator.advance(calls.now.state, decision.action[:, None])
    after, stepped = _settle(problem, calls, answer, max_steps, decision, _Outcome.of(moved))
    return _with_state(after, _where(stepped, moved.state, calls.now.state))


@functools.partial(jax.jit, static_argnames=("problem", "family"))
def compiled_call(problem: Problem, family: Family, calls: Calls) -> EpisodeStates:
    """Whole calls as one program, where the family can be traced too."""

    def step(calls: Calls) -> Calls:
        answer = traced_answers(problem, family, calls.view)
        return compiled_step(problem, calls, answer, family.max_steps)

    return jax.lax.while_loop(lambda calls: calls.active.any(), step, calls).now


def host_step(problem: Problem, calls: Calls, answer: Answers, max_steps: int) -> Calls:
    """The same as `compiled_step` in any simulator. It changes the calls' state in place.

    That state never enters a program, as it may be float64 or Python objects.
    """
    state, stateless = calls.now.state, _with_state(calls, None)
    physics, past = split_past(state)
    decision = jax.device_get(_decide(problem, stateless, answer, max_steps))
    unset, truth = np.zeros_like(decision.acts), np.zeros_like(calls.now.truth)
    outcome = _Outcome(truth, np.zeros(truth.shape, bool), unset, unset.copy(), unset.copy())
    # A compiled simulator gets the whole batch, since each new size would compile.
    rows = np.flatnonzero(decision.acts | (problem.is_traceable and decision.acts.any()))
    if len(rows):
        moved = problem.simulator.advance(take(physics, rows), decision.action[rows, None])
        check_advanced(problem.simulator, moved, (len(rows), 1))
        moved = jax.device_get(moved)
        put(outcome, rows, _Outcome.of(moved))
    after, stepped = jax.device_get(
        _settle(problem, stateless, answer, max_steps, decision, outcome)
    )
    if stepped.any():
        put(physics, stepped, take(moved.state, stepped[rows]))
        if past is not None:
            poses = None if past.poses is None else moved.poses[stepped[rows], 0]
            seen, visible = after.now.observation[stepped], outcome.visible[stepped]
            latest = (seen, visible, poses, decision.action[stepped])
            put(past, stepped, take(past, stepped).then(*latest))
    return _with_state(after, state)
