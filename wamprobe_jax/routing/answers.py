"""Asking a family for its next step, in a batch of episodes, and checking what it answers."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.suite import Array
from wamprobe_jax.routing.families import KEEP, PHASES, Family, Step, View
from wamprobe_jax.routing.problem import Problem


class Answers(NamedTuple):
    """Whole `Step`s as arrays."""

    action: Array
    hand_over: Array
    notes: Array
    memory: Array
    raised: Array


def _vector(what: str, value: Any, size: int, xp: Any) -> Any:
    array = xp.asarray(value, np.float32)
    if array.ndim > 1 or array.size != size:
        raise InputError(f"{what} must be [{size}], not {list(array.shape)}.")
    return array.reshape(size)


def _answer(problem: Problem, family: Family, seen: View, xp: Any) -> Answers:
    """Ask the family in one episode, whose observation and notes are still arrays."""
    observation, notes = problem.named(seen.observation, seen.notes)
    assert callable(family.act)
    step = family.act(seen._replace(observation=observation, notes=dict(notes)))
    if not isinstance(step, Step):
        raise InputError(f"A family must return a Step, not {type(step).__name__}.")
    for name in (written := step.notes or {}):
        if name not in notes:
            raise unknown_name("note", name, notes)
    hand_over = xp.asarray(step.hand_over)
    if hand_over.shape or hand_over.dtype.kind not in "iu":
        raise InputError("hand_over must be one Phase, or KEEP.")
    action = problem.layout.no_op(seen.observation, xp) if step.action is None else step.action
    merged = [_vector(n, written.get(n, old), len(old), xp) for n, old in notes.items()]
    memory = seen.memory if step.memory is None else step.memory
    return Answers(
        _vector("The action", action, problem.layout.action.size, xp),
        hand_over.astype(np.int32),
        xp.concatenate([xp.zeros(0, np.float32), *merged]),
        _vector("The memory", memory, family.memory, xp),
        xp.asarray(False),
    )


def describe(error: BaseException) -> str:
    """An exception in one short line.

    >>> describe(KeyError("cup"))
    "KeyError: 'cup'"
    """
    return f"{type(error).__name__}: {error}".splitlines()[0][:200]


@functools.partial(jax.jit, static_argnames=("problem", "family"))
def traced_answers(problem: Problem, family: Family, seen: View) -> Answers:
    """Ask a family in pure JAX, in all episodes at once."""
    return jax.vmap(lambda view: _answer(problem, family, view, jnp))(seen)


def raised_answers(problem: Problem, seen: View) -> Answers:
    """The answers of a family that raised in every episode, as arrays to write into."""
    count = len(seen.phase)
    return Answers(
        np.zeros((count, problem.layout.action.size), np.float32),
        np.full(count, KEEP, np.int32),
        np.array(seen.notes),
        np.array(seen.memory),
        np.ones(count, bool),
    )


def python_answers(
    problem: Problem, family: Family, seen: View, rows: np.ndarray, failures: dict[str, str]
) -> Answers:
    """Ask for `rows` one by one. `failures` gets the first exception of each phase."""
    answers = raised_answers(problem, seen)
    for row in rows:
        try:
            # Copies, so that a family may change its arrays in place.
            step = _answer(problem, family, View(*(array[row].copy() for array in seen)), np)
        except Exception as error:
            failures.setdefault(PHASES[seen.phase[row]], describe(error))
        else:
            for array, value in zip(answers, step, strict=True):
                array[row] = value
    return answers
